// Sums a queue up, and finds everything that is wrong with it.
//
// A finding is {tone, label, note, quote, advice, tab}. Its note is a short fact. The rest is optional:
// an error as it was reported, what to do, and the tab of the queue's page that has more.

import { now } from './api.js';
import { age, bytes, duration, number, plural } from './format.js';
import { droppedFrom, latestSample, sum, waitingIn } from './rates.js';

// A request that has taken this many seconds is shown before its timeout makes it a failure.
const slowRequest = 15;

// A refusal counts as a finding for this long.
const refusalsMatterFor = 600_000;

// The codes of the refusals that are the daemon's doing, and not the publisher's.
const ourRefusals = new Set(['queue_full', 'overloaded', 'unavailable']);

const severity = { bad: 3, warn: 2, accent: 1, good: 0 };

const healthy = { tone: 'good', label: 'Healthy' };

export const worstFirst = (a, b) => severity[b.health.tone] - severity[a.health.tone];

export const isTrouble = ({ tone }) => severity[tone] >= severity.warn;

export const isStopped = ({ state }) => state === 'stopped' || state === 'stopping';

// earliest returns the first of the times at which the oldest items of queues or subqueues arrived.
export function earliest(list) {
  const times = list.map((each) => each.oldest).filter(Boolean);
  return times.sort((a, b) => Date.parse(a) - Date.parse(b))[0];
}

export function activity({ status, status_seconds: seconds = 0 }) {
  if (status === 'retrying' && seconds > 0) return `retrying in ${duration(Math.ceil(seconds))}`;
  if (status === 'sending' && seconds >= 1) return `sending for ${duration(seconds)}`;
  return status;
}

function backlog({ items, oldest }) {
  const waiting = `${plural(items, 'item')} waiting`;
  return oldest ? `${waiting}, the oldest for ${age(oldest)}` : waiting;
}

function unknown(queue) {
  if (queue.unknown) return { tone: 'bad', label: 'Unknown', note: 'Storage cannot be asked', quote: queue.warning };
  const lost = queue.subqueues.find(({ state }) => state === 'unknown');
  return lost && { tone: 'bad', label: 'Unknown', note: backlog(queue), quote: lost.error, advice: lost.hint };
}

function failing(queue) {
  const subqueue = queue.subqueues.find(({ error, state }) => error && state === 'running');
  if (!subqueue) return null;
  const note = `${backlog(queue)}; ${activity(subqueue)}`;
  return { tone: 'bad', label: 'Failing', note, quote: subqueue.error, advice: subqueue.hint };
}

function dropping(queue) {
  if (queue.dropped === 0) return null;
  const goesOn = latestSample(queue.id).dropRate > 0;
  return {
    tone: goesOn ? 'bad' : 'warn',
    label: goesOn ? 'Dropping' : 'Dropped',
    note: `${plural(queue.dropped, 'item')} dropped since hubd started`,
    advice: 'At its `max_size`, `drop_oldest` discards the oldest items. Get it delivering, or raise the limit.',
  };
}

export function refusalCounts({ by_code: byCode = {} }) {
  return Object.entries(byCode).map(([code, count]) => `${number(count)} ${code}`).join(', ');
}

// refusing also takes the daemon's status, which has the refusals of all queues and of none.
export function refusing({ refusals }) {
  const last = refusals?.last;
  if (!last || now() - Date.parse(last.time) > refusalsMatterFor) return null;
  return {
    tone: ourRefusals.has(last.code) ? 'bad' : 'warn',
    label: 'Refusing',
    note: `${plural(refusals.count, 'request')} refused (${refusalCounts(refusals)}), the last ${age(last.time)} ago`,
    quote: last.client ? `${last.client}: ${last.message}` : last.message,
  };
}

function warned(queue) {
  const used = queue.disk_bytes - (queue.retained_bytes ?? 0);
  if (queue.max_size && used >= 0.9 * queue.max_size) {
    const note = `${bytes(used)} of ${bytes(queue.max_size)} used`;
    return { tone: 'bad', label: 'Nearly full', note, advice: queue.warning };
  }
  if (!queue.warning || queue.unknown) return null;
  return { tone: 'warn', label: 'Warning', note: backlog(queue), advice: queue.warning };
}

function orphaned(queue) {
  const orphan = queue.subqueues.find(({ state }) => state === 'orphaned');
  return orphan && { tone: 'warn', label: 'Orphaned', note: backlog(queue), advice: orphan.hint };
}

function stopped(queue) {
  const halted = queue.subqueues.filter(isStopped);
  if (halted.length === 0) return null;
  const all = halted.length === queue.subqueues.length;
  const share = `${number(halted.length)} of its ${plural(queue.subqueues.length, 'subqueue')}`;
  return {
    tone: 'warn',
    label: all ? 'Stopped' : 'Partly stopped',
    note: backlog(queue),
    quote: halted.find((subqueue) => subqueue.stop_reason)?.stop_reason,
    advice: all ? 'It takes events, but sends none until it is started.' : `${share} will send nothing until started.`,
  };
}

function slow(queue) {
  const late = queue.subqueues.find((s) => s.status === 'sending' && s.status_seconds >= slowRequest);
  if (!late) return null;
  const advice = `The destination has not answered for ${duration(late.status_seconds)}.`;
  return { tone: 'warn', label: 'Slow', note: backlog(queue), advice };
}

function deferred(queue) {
  const subqueue = queue.subqueues.find((each) => each.deferred);
  if (!subqueue) return null;
  const note = `${plural(queue.deferred, 'item')} retried apart from the rest`;
  return { tone: 'warn', label: 'Deferred', note, quote: subqueue.deferred_error };
}

function nodeDown({ nodes = [] }) {
  const resting = nodes.filter(({ state }) => state === 'resting');
  if (resting.length === 0) return null;
  const note = `${number(resting.length)} of the destination's ${plural(nodes.length, 'node')} left out for now`;
  return { tone: 'warn', label: 'Node down', note, quote: `${resting[0].url}: ${resting[0].error}` };
}

function damaged({ counters }) {
  if (!counters.damaged) return null;
  const note = `Damage in storage cost ${plural(counters.damaged, 'item')}`;
  return { tone: 'warn', label: 'Damaged', note, advice: "The daemon's log has the details." };
}

function deadLetters({ dead }) {
  if (!dead) return null;
  return { tone: 'warn', label: 'Dead letters', note: `${plural(dead, 'item')} could not be delivered`, tab: 'dead' };
}

function oneByOne(queue) {
  if (!queue.subqueues.some((subqueue) => subqueue.one_by_one)) return null;
  const advice = 'It sends one item a request until it is started.';
  return { tone: 'warn', label: 'One by one', note: backlog(queue), advice };
}

function belowMinimum(queue) {
  const subqueue = queue.subqueues.find((each) => each.waits_for_min_items);
  if (!subqueue) return null;
  return { tone: 'accent', label: 'Below min_items', note: backlog(queue), advice: subqueue.hint };
}

const checks = [
  unknown, failing, dropping, refusing, warned, orphaned, stopped, slow,
  deferred, nodeDown, damaged, deadLetters, oneByOne, belowMinimum,
];

// summarize adds a queue's totals, its findings, worst first, and as its health the first of those.
export function summarize(status) {
  const { subqueues } = status;
  const queue = {
    ...status,
    items: waitingIn(status),
    bytes: sum(subqueues, (subqueue) => subqueue.bytes),
    deferred: sum(subqueues, (subqueue) => subqueue.deferred ?? 0),
    dropped: droppedFrom(status),
    oldest: earliest(subqueues),
    holders: [...new Set(subqueues.map((subqueue) => subqueue.node).filter(Boolean))],
  };
  const findings = checks.map((check) => check(queue)).filter(Boolean);
  findings.sort((a, b) => severity[b.tone] - severity[a.tone]);
  return { ...queue, findings, health: findings[0] ?? healthy };
}
