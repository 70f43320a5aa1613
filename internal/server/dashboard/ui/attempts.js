// A queue's last requests, the newest first.

import { path } from './api.js';
import { h } from './dom.js';
import { followRoute } from './follow.js';
import { number } from './format.js';
import { derive, list, pagesOf } from './list.js';
import { empty, pill, subline, time } from './widgets.js';

function result({ status, error }) {
  const accepted = status >= 200 && status < 300;
  if (!error) return pill({ tone: 'good', label: status ? `HTTP ${status}` : 'Done' });
  return pill({ tone: accepted ? 'warn' : 'bad', label: status ? `HTTP ${status}` : 'No reply' });
}

function request({ url, error, subqueue, first_id: firstId }) {
  return [url, error && h('code.quote.reason.bad', error), subline(`${subqueue}, from item ${firstId}`)];
}

export function attemptsTab({ id }) {
  const attempts = followRoute(path`queues/${id}/attempts`);
  return list({
    title: 'Recent attempts',
    page: pagesOf(derive(attempts, (oldestFirst) => oldestFirst.toReversed())),
    columns: [
      { title: 'Time', cell: (attempt) => time(attempt.time), kind: 'tight' },
      { title: 'Request', cell: request, kind: 'fill' },
      { title: 'Result', cell: result, kind: 'tight' },
      { title: 'Items', cell: (attempt) => number(attempt.items), kind: 'number' },
      { title: 'Took', cell: (attempt) => `${number(Math.round(attempt.duration_seconds * 1000))} ms`, kind: 'number' },
    ],
    keyOf: (attempt) => `${attempt.time} ${attempt.subqueue}`,
    whenEmpty: empty('No attempts yet', 'The last 50 requests show here. A restart of hubd forgets them.'),
  });
}
