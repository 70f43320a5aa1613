// Polls the queues, and keeps the samples that the charts draw.

import { get, ready } from './api.js';
import { sum, summarize, worstFirst } from './health.js';

const period = 2000;
const keep = 600_000;
const averaged = 5;

// live has the queues, worst first, or null before the first answer;
// why the last poll failed, if it did; and whether the daemon can store events.
export const live = { queues: null, error: null, ready: true };

// A frame has one poll's total, and a sample for each queue that was not idle, so idle ones take no memory.
let frames = [];
let before = new Map();
let timer;
let polls = 0;
let tookBefore = 0;
let notify;

const idle = { items: 0, inRate: 0, outRate: 0 };

// samples returns a queue's history, or with no id that of all together. Rates
// are averaged, or a queue that sends in batches would seem to stop and start.
export function samples(id) {
  const raw = frames.map((frame) => ({ time: frame.time, ...(id ? frame.busy.get(id) ?? idle : frame.total) }));
  return raw.map((sample, i) => {
    const recent = raw.slice(Math.max(0, i + 1 - averaged), i + 1).filter((s) => s.outRate != null && s.time > sample.time - averaged * period);
    const mean = (field) => (recent.length ? sum(recent, (s) => s[field]) / recent.length : null);
    return { ...sample, inRate: mean('inRate'), outRate: mean('outRate') };
  });
}

// measure works from the subqueues' figures, which in a cluster cover all nodes. A queue's counters are one node's.
function measure(queue, seconds) {
  const old = before.get(queue.id);
  if (!old) return { items: queue.items };
  // A count means nothing beside another node's.
  const sent = sum(queue.subqueues, (s) => Math.max(0, s.item_sent - (old.subqueues.find((o) => o.name === s.name && o.node === s.node) ?? s).item_sent));
  const arrived = Math.max(0, queue.items - old.items + sent + Math.max(0, queue.dead - old.dead));
  return { items: queue.items, inRate: arrived / seconds, outRate: sent / seconds };
}

function record(queues) {
  const time = Date.now();
  const seconds = (time - frames.at(-1)?.time) / 1000;
  if (seconds < 1) return; // A rate over a moment is noise.
  const all = queues.map((queue) => [queue.id, measure(queue, seconds)]);
  const total = (field) => (before.size || field === 'items' ? sum(all, ([, sample]) => sample[field] ?? 0) : null);
  frames = frames.filter((frame) => frame.time > time - keep);
  frames.push({
    time,
    total: { items: total('items'), inRate: total('inRate'), outRate: total('outRate') },
    busy: new Map(all.filter(([, s]) => s.items || s.inRate !== 0 || s.outRate)),
  });
  before = new Map(queues.map((queue) => [queue.id, queue]));
}

// refresh polls now. A daemon that is slow twice running is left alone for longer.
export async function refresh() {
  clearTimeout(timer);
  const poll = ++polls;
  const began = performance.now();
  const readiness = ready();
  const answer = await get('queues').catch((error) => error);
  const took = performance.now() - began;
  live.ready = await readiness;
  if (poll !== polls) return;
  timer = setTimeout(() => document.hidden || refresh(), Math.min(30_000, Math.max(period, 8 * Math.min(took, tookBefore))));
  tookBefore = took;
  live.error = answer instanceof Error ? answer : null;
  if (!live.error) {
    live.queues = answer.map(summarize).sort(worstFirst);
    record(live.queues);
  }
  notify();
}

export function watch(listener) {
  notify = listener;
  document.addEventListener('visibilitychange', () => document.hidden || refresh());
  refresh();
}
