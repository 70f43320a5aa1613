// The inbox's records, newest first. The daemon masks their credentials.

import { go } from './address.js';
import { get, path, query } from './api.js';
import { contents, decode, preview, previewBytes, shownBytes } from './body.js';
import { selectionButton } from './commands.js';
import { h } from './dom.js';
import { follow, followRoute } from './follow.js';
import { bytes, number, plural } from './format.js';
import { list, pageSize } from './list.js';
import { selectionFields, termsOf } from './search.js';
import { code, empty, facts, heading, pending, tabs, time } from './widgets.js';

const randomSecret = crypto.getRandomValues(new Uint8Array(16))
  .reduce((hex, byte) => hex + byte.toString(16).padStart(2, '0'), '');

const turnOn = `inbox:
  senders:
    github:
      verify:
        scheme: github
        secret: "${randomSecret}"`;

const turnOnAdvice = 'It verifies and stores webhooks. Add this to the configuration, run `hubctl reload`, ' +
  'and give the sender the same secret, which was made in this browser just now.';

const commands = [
  {
    route: 'inbox/replay',
    verb: 'Replay',
    done: 'Replayed',
    noun: 'record',
    effect: 'Each is published and forwarded again, as its sender is now configured.',
  },
  {
    route: 'inbox/delete',
    verb: 'Delete',
    done: 'Deleted',
    noun: 'record',
    effect: 'No worker will get what is deleted.',
    kind: 'danger',
  },
];

// loadPage asks for one more record, since a page of large ones is short, and its length says nothing of the rest.
async function loadPage(terms, before, signal) {
  const newest = (fields) => get(`inbox?${query({ ...terms, order: 'newest', ...fields })}`, signal);
  const records = await newest({ before, limit: pageSize, preview: previewBytes });
  const last = records.at(-1)?.id;
  const following = last ? await newest({ before: last, limit: 1, preview: 1 }) : [];
  const rows = await Promise.all(records.map((record) => decode(record, previewBytes)));
  return { rows, next: following.length > 0 ? String(last) : '' };
}

function details(id, scope) {
  const route = `${path`inbox/${id}`}?${query({ ...scope, preview: shownBytes })}`;
  const feed = follow(route, '', async (signal) => decode(await get(route, signal), shownBytes));
  const record = feed.value;
  if (!record) return pending(feed);
  const selection = { ...scope, ids: [record.id] };
  return [
    facts([
      ['Sender', record.sender],
      ['Request', code(`${record.method} ${record.path}`)],
      ['Arrived', time(record.timestamp)],
      ['Signature', record.verified ? 'verified' : 'not checked'],
      ['Claimed until', record.claimed_until && time(record.claimed_until)],
      ['Deleted', record.deleted && time(record.deleted)],
    ]),
    contents(record),
    h('div.actions', commands.map((command) => selectionButton(command.verb, command, selection))),
  ];
}

function senderField(senders) {
  const field = { name: 'sender', label: 'Sender', placeholder: 'Its whole name', extra: true };
  if (senders.length === 0) return field;
  return { ...field, choices: [['', 'All'], ...senders.map((name) => [name, name])] };
}

function recordList(senders, delivered) {
  const fields = [...selectionFields, senderField(senders)];
  const scope = delivered ? { delivered } : {};
  const search = termsOf(fields);
  const searching = Object.keys(search).length > 0;
  const terms = { ...scope, ...search };
  const title = delivered ? 'Retained records' : 'Records';
  const countRoute = `inbox/summary?${query(terms)}`;
  const count = follow(`count of ${title}`, countRoute, (signal) => get(countRoute, signal));
  const found = count.value && (searching ? `${number(count.value.records)} found` : 'Newest first');
  const forAll = (command) =>
    selectionButton(`${command.verb} ${searching ? 'these' : 'all'}`, command, { ...terms, all: true });
  return list({
    title,
    note: count.loading ? 'Counting…' : found,
    actions: count.value?.records > 0 && commands.map(forAll),
    fields,
    page: (cursor) => follow(title, `${query(terms)} ${cursor}`, (signal) => loadPage(terms, cursor, signal)),
    columns: [
      { title: 'Record', cell: (record) => [h('strong', `#${record.id}`), time(record.timestamp)], kind: 'tight' },
      { title: 'Sender', cell: (record) => record.sender, kind: 'sender' },
      { title: 'Body', cell: preview, kind: 'fill' },
      { title: 'Size', cell: (record) => bytes(record.size), kind: 'number.optional' },
    ],
    keyOf: (record) => String(record.id),
    details: (id) => details(id, scope),
    whenEmpty: delivered
      ? empty('No retained records', 'With `retain`, a record stays here for a while after a worker has deleted it.')
      : empty('No records', 'Whatever is sent to `/hooks/SENDER` is stored here until it is deleted.'),
  });
}

function openByID() {
  const onsubmit = (event) => {
    event.preventDefault();
    go({ open: event.target.elements.record.value.replace('#', '').trim(), raw: '' });
  };
  const field = { name: 'record', placeholder: 'Record id', 'aria-label': 'Record id', inputmode: 'numeric', size: 9 };
  return h('form.actions', { onsubmit }, h('input', field), h('button', 'Open'));
}

export function inboxPage(tabName) {
  const feed = followRoute('inbox/summary');
  const summary = feed.value;
  if (!summary) {
    const off = feed.error?.code === 'not_found';
    return [heading('Inbox'), h('div.card', off ? empty('The inbox is off', turnOnAdvice, turnOn) : pending(feed))];
  }
  const delivered = tabName === 'retained';
  const use = `${plural(summary.records, 'record')} · ${bytes(summary.disk_bytes)} of ${bytes(summary.max_size)}`;
  return [
    heading('Inbox', use, openByID()),
    (summary.retain || delivered) && tabs('Parts of the inbox', [
      { label: 'Waiting', href: '#/inbox', count: summary.records, current: !delivered },
      { label: 'Retained', href: '#/inbox/retained', current: delivered },
    ]),
    recordList(summary.senders, delivered),
  ];
}
