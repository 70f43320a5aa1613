// All queues, those in trouble first.

import { path } from './api.js';
import { charts, sparkline } from './chart.js';
import { h, patch, prose } from './dom.js';
import { age, bytes, clip, compact, number, plural } from './format.js';
import { earliest, sum } from './health.js';
import { live, samples } from './live.js';
import { browser, empty, heading, pill, queueLink, table, tile } from './widgets.js';

const maxAlerts = 3;

const firstQueue = `queues:
  - id: logs
    url: http://localhost:9200/logs/_bulk
    format: elasticsearch`;

export const reason = (health, length) => (health.quoted ? h('code', clip(health.reason, length)) : prose(health.reason));

// figures shows one queue or all of them, with id undefined.
export function figures(queues, id) {
  const oldest = earliest(queues);
  const dead = sum(queues, (q) => q.dead);
  const limit = id && queues[0].max_size;
  return [
    h('div.tiles',
      tile('Waiting', number(sum(queues, (q) => q.items)), bytes(sum(queues, (q) => q.bytes))),
      tile('Oldest item', oldest ? age(oldest) : '–', oldest ? 'since it arrived' : 'nothing waits'),
      tile('Dead letters', number(dead), dead ? 'to replay or purge' : 'none kept', dead ? 'warn' : ''),
      tile('Storage', bytes(sum(queues, (q) => q.disk_bytes)), limit ? `of ${bytes(limit)}` : 'compressed')),
    charts(samples(id)),
  ];
}

function verdict(queues, troubled) {
  if (!live.ready) return heading('Events cannot be stored', 'Look for a full disk or, in a cluster, a lost quorum.');
  if (queues.length === 0) return heading('No queues yet');
  if (troubled.length === 0) return heading('All is well', `${plural(queues.length, 'queue')}, none in trouble`);
  return heading(
    `${plural(troubled.length, 'queue')} ${troubled.length === 1 ? 'needs' : 'need'} attention`,
    `${number(queues.length - troubled.length)} of ${number(queues.length)} healthy`);
}

const alert = ({ id, health }) => h(`a.alert.${health.tone}`, { href: path`#/queues/${id}`, 'data-key': id },
  h('div.subject', h('strong', id), pill(health.tone, health.label), h('span.muted', health.note)),
  h('p', reason(health, 240)));

const orDash = (value, format) => (value ? format(value) : h('span.faint', '–'));

const rows = (queues) => table([
  { title: 'Queue', cell: (q) => [queueLink(q.id), h('span.sub', { title: q.url }, q.url)], kind: 'wide' },
  { title: 'Status', cell: (q) => pill(q.health.tone, q.health.label) },
  queues.some((q) => q.nodes.length) && { title: 'Node', cell: (q) => (q.nodes.length > 2 ? plural(q.nodes.length, 'node') : q.nodes.join(', ')) },
  { title: 'Depth', cell: (q) => sparkline(samples(q.id), q.health.tone === 'bad' ? 'bad' : 'accent'), kind: 'optional' },
  { title: 'Waiting', cell: (q) => orDash(q.items, number), kind: 'number' },
  { title: 'Oldest', cell: (q) => orDash(q.oldest, age), kind: 'number' },
  { title: 'Delivered', cell: (q) => orDash(samples(q.id).at(-1).outRate, (rate) => `${compact(rate)}/s`), kind: 'number' },
  { title: 'Dead', cell: (q) => orDash(q.dead, number), kind: 'number' },
], queues, (q) => q.id);

export function overviewPage() {
  const top = h('div.stack', h('p.muted', 'Loading…'));
  const list = browser('Queues', {
    textOf: (q) => `${q.id} ${q.url ?? ''} ${q.health.label} ${q.nodes.join(' ')}`,
    draw: rows,
    whenEmpty: () => empty('Add a queue', 'Put one in the configuration, then run `hubctl reload`.', firstQueue),
  });
  return {
    content: [top, list.element],
    update(queues) {
      const troubled = queues.filter((q) => q.health.tone !== 'good');
      const more = troubled.length - maxAlerts;
      patch(top,
        verdict(queues, troubled),
        troubled.length > 0 && h('div.alerts', troubled.slice(0, maxAlerts).map(alert), more > 0 && h('p.muted', `…and ${number(more)} more, at the top of the table.`)),
        queues.length > 0 && figures(queues));
      list.show(queues);
    },
  };
}
