// The inbox's records, newest first. The daemon masks their credentials.

import { get, path, post } from './api.js';
import { h, patch } from './dom.js';
import { bytes, plural } from './format.js';
import { action, empty, entry, facts, heading, maxShownChars, pager, panel, payload, preview, problem, searchBox, time } from './widgets.js';

const pageSize = 25;

const turnOn = `inbox:
  senders:
    github:
      verify: {scheme: github, secret: "\${GITHUB_SECRET}"}`;

const newest = (sender, before, limit) =>
  get(`inbox?${new URLSearchParams({ order: 'newest', preview: 300, limit, ...(sender && { sender }), ...(before && { before }) })}`);

async function details(id, reload) {
  const record = await get(path`inbox/${id}?preview=${maxShownChars}`);
  const replay = async () => {
    await post('inbox/replay', { ids: [id] });
    return `Replayed record ${id}`;
  };
  const remove = async () => {
    await post('inbox/delete', { ids: [id] }).finally(reload);
    return `Deleted record ${id}`;
  };
  const headers = Object.entries(record.headers ?? {}).flatMap(([name, values]) => values.map((value) => [name, h('code', value)]));
  return [
    facts([['Request', h('code', `${record.method} ${record.path}${record.query && '?'}${record.query}`)], ...headers]),
    payload(record),
    h('div.actions',
      action('Replay', replay),
      action('Delete', remove, { kind: 'danger', ask: { title: `Delete record ${id}?`, text: 'It is deleted for good, and no worker will get it.', verb: 'Delete' } })),
  ];
}

export function inboxPage() {
  const top = h('div', heading('Inbox'));
  const list = h('div');
  const senders = h('datalist', { id: 'senders' });
  const sender = searchBox('Sender', { list: 'senders', onchange: () => load([]) });
  let loads = 0;

  // trail has the id that each page after the first starts before.
  async function load(trail) {
    const turn = ++loads;
    const name = sender.value.trim();
    try {
      const [summary, records] = await Promise.all([get('inbox/summary'), newest(name, trail.at(-1), pageSize)]);
      // A page of large records is short, so its length does not say whether more follow.
      const next = [...trail, records.at(-1)?.id];
      const more = records.length > 0 && (await newest(name, next.at(-1), 1)).length > 0;
      if (turn !== loads) return;
      const reload = () => load(trail);
      patch(top, heading('Inbox', `${plural(summary.records, 'record')} · ${bytes(summary.disk_bytes)} of ${bytes(summary.max_size)}`, h('button', { onclick: reload }, 'Refresh')));
      patch(senders, summary.senders?.map((each) => h('option', each)));
      list.replaceChildren(...records.map((r) =>
        entry([time(r.timestamp), h('span.name', r.sender), preview(r), h('span.muted.size', `#${r.id} · ${bytes(r.size)}`)], () => details(r.id, reload))));
      if (records.length === 0 && trail.length > 0) return load(trail.slice(0, -1));
      if (records.length === 0) {
        list.append(name ? empty('No records from this sender', 'The name must be spelt in full.') : empty('No records', 'Whatever is sent to `/hooks/SENDER` is stored here until it is deleted.'));
      }
      if (trail.length || more) {
        list.append(pager(`Page ${trail.length + 1}`, trail.length > 0 && (() => load(trail.slice(0, -1))), more && (() => load(next))));
      }
    } catch (error) {
      sender.hidden = error.code === 'not_found';
      list.replaceChildren(sender.hidden ? empty('The inbox is off', 'It verifies and stores webhooks. Add this to the configuration, then run `hubctl reload`.', turnOn) : problem(error));
    }
  }

  load([]);
  return { content: [top, panel('Records', [sender, senders], list)] };
}
