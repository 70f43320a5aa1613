// The data that every page follows: the daemon's status and its queues.

import { get, ready } from './api.js';
import { follow } from './follow.js';
import { summarize, worstFirst } from './health.js';
import { record } from './rates.js';

// A daemon that takes longer than this over its status counts as not answering.
const patience = 5000;

async function loadStatus(cancelled) {
  const signal = AbortSignal.any([cancelled, AbortSignal.timeout(patience)]);
  const [status, canStore] = await Promise.all([get('status', signal), ready(signal)]);
  return { ...status, canStore, time: Date.now() };
}

async function loadQueues(signal) {
  const queues = await get('queues', signal);
  record(queues);
  return queues.map(summarize).sort(worstFirst);
}

export const followStatus = () => follow('status', '', loadStatus, { steady: true });

// followQueues has the queues with their health, worst first.
export const followQueues = () => follow('queues', '', loadQueues);
