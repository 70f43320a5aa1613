// Sums a queue up, and judges whether it is in trouble and why.

import { age, bytes, duration, number, plural } from './format.js';

export const sum = (list, of) => list.reduce((total, each) => total + of(each), 0);

export const earliest = (list) => list.map((each) => each.oldest).filter(Boolean).reduce((a, b) => (a && new Date(a) < new Date(b) ? a : b), null);

export function summarize(queue) {
  const { subqueues } = queue;
  const summary = {
    ...queue,
    items: sum(subqueues, (s) => s.items),
    bytes: sum(subqueues, (s) => s.bytes),
    oldest: earliest(subqueues),
    nodes: [...new Set(subqueues.map((s) => s.node).filter(Boolean))],
  };
  return { ...summary, health: judge(summary) };
}

export const isStopped = (subqueue) => subqueue.state === 'stopped' || subqueue.state === 'stopping';

export function activity({ status, status_seconds: seconds = 0 }) {
  if (status === 'retrying' && seconds > 0) return `retrying in ${duration(Math.ceil(seconds))}`;
  return status === 'sending' && seconds >= 1 ? `sending for ${duration(seconds)}` : status;
}

// A request that has taken this many seconds is shown before its timeout makes it a failure.
const slowRequest = 15;

// judge returns the worst that is true: {tone, label}, with a reason unless all is well.
// A reason that is quoted holds another server's words.
function judge(q) {
  const backlog = q.oldest ? `${plural(q.items, 'item')} waiting, the oldest for ${age(q.oldest)}` : `${plural(q.items, 'item')} waiting`;
  const failing = q.subqueues.find((s) => s.error && s.state === 'running');
  const slow = q.subqueues.find((s) => s.status === 'sending' && s.status_seconds >= slowRequest);
  const stopped = q.subqueues.filter(isStopped).length;
  const warn = (label, reason, note = backlog) => ({ tone: 'warn', label, reason, note });

  if (failing) return { tone: 'bad', label: 'Failing', reason: failing.error, quoted: true, note: `${backlog}; ${activity(failing)}` };
  if (q.max_size && q.disk_bytes >= 0.9 * q.max_size) {
    return { tone: 'bad', label: 'Nearly full', reason: `It uses ${bytes(q.disk_bytes)} of its \`max_size\`, ${bytes(q.max_size)}, dead letters included.`, note: backlog };
  }
  if (q.warning) return warn('Warning', q.warning);
  if (q.subqueues.some((s) => s.state === 'orphaned')) return warn('Orphaned', 'It is no longer configured. Put it back, or use `hubctl move`, `export` or `clear`.');
  if (stopped === q.subqueues.length) return warn('Stopped', 'It takes events, but sends none until it is started.');
  if (stopped) return warn('Partly stopped', `${number(stopped)} of its ${plural(q.subqueues.length, 'subqueue')} will send nothing until started.`);
  if (slow) return warn('Slow', `The destination has not answered for ${duration(slow.status_seconds)}.`);
  if (q.counters.damaged) return warn('Damaged', `Damage in storage cost ${plural(q.counters.damaged, 'item')}. The daemon's log has the details.`);
  if (q.dead) return warn('Dead letters', 'Read why, then replay or purge them.', `${plural(q.dead, 'item')} could not be delivered`);
  if (q.subqueues.some((s) => s.one_by_one)) return warn('One by one', 'It sends one item a request until it is started.');
  return { tone: 'good', label: 'Healthy' };
}

const order = { bad: 0, warn: 1, good: 2 };

export const worstFirst = (a, b) => order[a.health.tone] - order[b.health.tone];
