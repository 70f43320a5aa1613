// The figures of one queue or of all, and of the storage that they are on.

import { charts } from './chart.js';
import { h } from './dom.js';
import { age, bytes, number } from './format.js';
import { earliest } from './health.js';
import { samples, sum } from './rates.js';
import { tile } from './widgets.js';

// figures shows one queue or, with no id, all of them.
export function figures(queues, id) {
  const total = (field) => sum(queues, (queue) => queue[field] ?? 0);
  const oldest = earliest(queues);
  const dead = total('dead');
  const deferred = total('deferred') > 0 && `, ${number(total('deferred'))} deferred`;
  const limit = id && queues[0].max_size;
  return [
    h('div.tiles',
      tile('Waiting', number(total('items')), [bytes(total('bytes')), deferred]),
      tile('Oldest item', oldest ? age(oldest) : '–', oldest ? 'since it arrived' : 'nothing waits'),
      tile('Dead letters', number(dead), dead ? 'to replay or purge' : 'none kept', dead ? 'warn' : ''),
      tile('Storage', bytes(total('disk_bytes')), limit ? `of ${bytes(limit)}` : 'compressed')),
    charts(samples(id)),
  ];
}

export function diskUse({ path, free_bytes: free, total_bytes: total, error }) {
  const meter = { value: total - free, max: total, high: 0.9 * total, 'aria-label': 'Space used' };
  const room = total > 0 ? `${bytes(free)} free of ${bytes(total)}` : 'its size is not known';
  return h('div.disk',
    h('div.heading', h('code', path), h('span.muted', room)),
    total > 0 && h('meter', meter),
    error && h('p.reason.bad', error));
}
