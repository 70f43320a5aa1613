// The WebSub hub and its subscribers, which the daemon filters and pages.

import { get, now } from './api.js';
import { h, patch } from './dom.js';
import { bytes, clip, duration, failure, number, plural } from './format.js';
import { empty, heading, pager, panel, pill, problem, searchBox, table, tile } from './widgets.js';

const pageSize = 50;

const turnOn = `websub:
  url: https://hub.example.org/hub
  topics: ["https://blog.example.org/*"]`;

function status(s) {
  const trouble = s.error ?? s.fetch_error;
  if (!trouble) return pill('good', 'Healthy');
  return [s.error ? pill('bad', 'Failing') : pill('warn', 'Fetch failed'), h('span.sub', { title: failure(trouble) }, clip(failure(trouble), 200))];
}

// Strangers supply these URLs, so they are text and never links.
const columns = [
  { title: 'Callback and topic', cell: (s) => [h('span.name', clip(s.callback, 200)), h('span.sub', { title: s.topic }, s.topic)], kind: 'wide' },
  { title: 'Status', cell: status, kind: 'wide' },
  { title: 'Signature', cell: (s) => s.signature ?? 'none' },
  { title: 'Waiting', cell: (s) => number(s.waiting), kind: 'number' },
  { title: 'Lease ends', cell: (s) => `in ${duration((new Date(s.expires) - now()) / 1000)}`, kind: 'number' },
];

const summary = (hub) => [
  heading('WebSub', hub.node ? `${hub.url} · run by node ${hub.node}` : hub.url),
  h('div.tiles',
    tile('Subscribers', number(hub.subscribers), `to ${plural(hub.topics, 'topic')}`),
    tile('Failing', number(hub.failing), 'at their last delivery', hub.failing ? 'bad' : ''),
    tile('Deliveries waiting', number(hub.waiting), `${bytes(hub.stored_bytes)} stored`),
    tile('To verify', number(hub.verifying), `and ${plural(hub.fetching, 'topic')} to fetch`)),
];

export function websubPage() {
  const top = h('div.stack', heading('WebSub'));
  const list = h('div');
  const topic = searchBox('Topic', { onchange: () => load([]) });
  const failing = h('input', { type: 'checkbox', onchange: () => load([]) });
  const filters = h('div.actions', h('label', failing, 'Failing only'), topic);
  let shown = [];
  let loads = 0;

  // trail has the cursor of each page after the first.
  async function load(trail) {
    const turn = ++loads;
    shown = trail;
    const query = new URLSearchParams({ topic: topic.value.trim(), failing: failing.checked, after: trail.at(-1) ?? '', limit: pageSize });
    try {
      const [hub, { subscribers, next }] = await Promise.all([get('websub'), get(`websub/subscribers?${query}`)]);
      if (turn !== loads) return;
      const none = hub.subscribers ? empty('Nothing matches', 'A topic must be spelt in full.') : empty('No subscribers', 'They show here once they have subscribed and confirmed it. `hubctl websub add` carries one over from another hub.');
      filters.hidden = hub.subscribers === 0;
      patch(top, summary(hub));
      patch(list, subscribers?.length ? table(columns, subscribers, (s) => s.id) : none,
        Boolean(next || trail.length) && pager(`Page ${trail.length + 1}`, trail.length > 0 && (() => load(trail.slice(0, -1))), next && (() => load([...trail, next]))));
    } catch (error) {
      filters.hidden = error.code === 'not_found';
      patch(list, filters.hidden ? empty('The WebSub hub is off', 'It sends feeds to their subscribers. Add this to the configuration, then run `hubctl reload`.', turnOn) : problem(error));
    }
  }

  load([]);
  return { content: [top, panel('Subscribers', filters, list)], update: () => load(shown) };
}
