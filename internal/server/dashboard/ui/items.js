// A queue's waiting items, delivered items and dead letters.

import { addressWith, parameter } from './address.js';
import { get, getItems, path, query } from './api.js';
import { contents, decode, preview, previewBytes, shownBytes } from './body.js';
import { caveats, selectionButton } from './commands.js';
import { h } from './dom.js';
import { follow } from './follow.js';
import { clip, duration, failure, number } from './format.js';
import { derive, list, pageSize, pagesOf } from './list.js';
import { fromTheStart, selectionFields, termsOf } from './search.js';
import { code, empty, facts, pending, subline, tags, time } from './widgets.js';

const causesPerPage = 10;

const searchFields = [...selectionFields, { name: 'id', label: 'Id', extra: true }];

// An area is one of the three places for an item: {title, route, countRoute, scope, fields, commands, whenEmpty}.
// Its scope is what every selection in it has.

function waitingArea({ id }) {
  const noun = 'waiting item';
  const effect = `What is removed from \`${id}\` is gone for good, and is never delivered.`;
  return {
    title: 'Waiting items',
    route: path`queues/${id}/items`,
    countRoute: path`queues/${id}/count`,
    fields: searchFields,
    commands: [{ route: path`queues/${id}/remove`, verb: 'Remove', done: 'Removed', noun, effect, kind: 'danger' }],
    whenEmpty: empty('Nothing waits', 'Items that are yet to be delivered show here.'),
  };
}

function deliveredArea(queue) {
  const { id, retain_seconds: retain } = queue;
  const noun = 'delivered item';
  const resendEffect = `Each goes to the end of \`${id}\`, with the same id, and is delivered again.`;
  const removeEffect = 'What is removed is gone for good, and can no longer be resent.';
  return {
    ...waitingArea(queue),
    title: 'Delivered items',
    scope: { delivered: true },
    commands: [
      { route: path`queues/${id}/resend`, verb: 'Resend', done: 'Resent', noun, effect: resendEffect },
      { route: path`queues/${id}/remove`, verb: 'Remove', done: 'Removed', noun, effect: removeEffect, kind: 'danger' },
    ],
    whenEmpty: retain
      ? empty('Nothing is kept yet', `Items stay here for ${duration(retain)} after they are delivered.`)
      : empty('Delivered items are not kept', 'To find and resend them, set `retain: 48h` on the queue.'),
  };
}

function deadArea({ id }) {
  const noun = 'dead letter';
  const route = path`queues/${id}/dead`;
  const replayEffect = `Each goes to the end of \`${id}\`, and comes back here if it is rejected again.`;
  const purgeEffect = `What is purged from \`${id}\` is gone for good, and is never delivered.`;
  return {
    title: 'Dead letters',
    route,
    countRoute: `${route}/count`,
    fields: [...searchFields, { name: 'cause', hidden: true }],
    commands: [
      { route: `${route}/replay`, verb: 'Replay', done: 'Replayed', noun, effect: replayEffect },
      { route: `${route}/purge`, verb: 'Purge', done: 'Purged', noun, effect: purgeEffect, kind: 'danger' },
    ],
    whenEmpty: empty('No dead letters', 'An item that the destination rejects is kept here, with the reason.'),
  };
}

// selectionOf turns a search into the body of a command.
function selectionOf(area, { id, ...terms }) {
  if (id) return { ...area.scope, ...terms, ids: [id] };
  return { ...area.scope, ...terms, all: Object.keys(terms).length === 0 };
}

function followPage(area, search, cursor) {
  const route = `${area.route}?${search}&${new URLSearchParams({ after: cursor })}`;
  return follow(`${area.title} of ${area.route}`, route, async (signal) => {
    const { rows, next } = await getItems(route, signal);
    return { rows: await Promise.all(rows.map((item) => decode(item, previewBytes))), next };
  });
}

// followItem loads an item only once, so that it can still be read after it has been delivered.
function followItem(area, id, row) {
  const route = `${area.route}?${query({ ...area.scope, id, limit: 1, preview: shownBytes })}`;
  const load = async (signal) => {
    if (row && !row.cut) return row;
    const { rows } = await getItems(route, signal);
    return decode(rows[0], shownBytes);
  };
  return follow(route, '', load, { once: true });
}

function details(area, id, row) {
  const feed = followItem(area, id, row);
  const item = feed.value;
  if (!item) return pending(feed);
  return [
    facts([
      ['Id', code(item.id)],
      ['Arrived', time(item.arrived ?? item.time)],
      ['Delivered', item.delivered && time(item.delivered)],
      ['Reason', item.arrived && h('code.quote', failure(item))],
      ['Type', code(item.type)],
      ['Tags', tags(item.tags)],
      ['Sender', item.sender],
      ['Topic', code(item.topic)],
      ['Request', item.method && code(`${item.method} ${item.path ?? ''}`)],
    ]),
    contents(item),
    h('div.actions', area.commands.map((command) => selectionButton(command.verb, command, selectionOf(area, { id })))),
  ];
}

function countNote({ value, loading }, searching) {
  if (loading) return 'Counting…';
  if (!value) return '';
  const count = `${number(value.count)} ${searching ? 'found' : 'in all'}`;
  return [count, ...caveats(value)].join('. ');
}

function itemList(area, columns) {
  const terms = termsOf(area.fields);
  const searching = Object.keys(terms).length > 0;
  const countRoute = `${area.countRoute}?${query({ ...area.scope, ...terms })}`;
  const count = follow(`count of ${area.title} of ${area.route}`, countRoute, (signal) => get(countRoute, signal));
  const search = query({ ...area.scope, ...terms, limit: pageSize, preview: previewBytes });
  const forAll = (command) =>
    selectionButton(`${command.verb} ${searching ? 'these' : 'all'}`, command, selectionOf(area, terms));
  return list({
    title: area.title,
    note: countNote(count, searching),
    actions: count.value?.count > 0 && area.commands.map(forAll),
    fields: area.fields,
    page: (cursor) => followPage(area, search, cursor),
    columns,
    keyOf: (item) => item.id,
    details: (id, row) => details(area, id, row),
    whenEmpty: area.whenEmpty,
  });
}

const timeColumn = (title) => ({ title, cell: (item) => time(item.time), kind: 'tight' });

const bodyColumn = { title: 'Body', cell: preview, kind: 'fill' };

export const waitingTab = (queue) => itemList(waitingArea(queue), [timeColumn('Arrived'), bodyColumn]);

export const deliveredTab = (queue) => itemList(deliveredArea(queue), [timeColumn('Arrived'), bodyColumn]);

// causeList groups the dead letters that the search finds. Its commands keep to that search too.
function causeList(area) {
  const terms = termsOf(searchFields);
  const route = `${area.route}/summary?${query(terms)}`;
  const summary = follow(`causes of ${area.route}`, route, (signal) => get(route, signal));
  if (!summary.value?.causes?.length) return null;
  const reason = (cause) => h('code.quote', failure(cause));
  const actions = (cause) => {
    const chosen = parameter('cause') === cause.cause;
    const href = addressWith({ ...fromTheStart, causes: parameter('causes'), cause: chosen ? '' : cause.cause });
    const selection = selectionOf(area, { ...terms, cause: cause.cause });
    return h('div.actions',
      h('a.button', { href, 'aria-current': chosen && 'true' }, chosen ? 'Show all' : 'Show'),
      area.commands.map((command) => selectionButton(command.verb, command, selection, reason(cause))));
  };
  return list({
    title: 'Causes',
    note: 'The most frequent first',
    pageParameter: 'causes',
    page: pagesOf(derive(summary, ({ causes }) => causes), causesPerPage),
    columns: [
      { title: 'Reason', cell: reason, kind: 'fill' },
      { title: 'Count', cell: (cause) => h('strong', number(cause.count)), kind: 'number' },
      { title: 'Last and first', cell: (cause) => [time(cause.last), subline(time(cause.first))], kind: 'tight' },
      { title: '', cell: actions, kind: 'tight' },
    ],
    keyOf: (cause) => cause.cause,
  });
}

export function deadTab(queue) {
  const area = deadArea(queue);
  const reason = (letter) => h('code.preview.reason.bad', clip(failure(letter), 300));
  return [
    causeList(area),
    itemList(area, [
      timeColumn('Rejected'),
      { title: 'Reason and body', cell: (letter) => [reason(letter), preview(letter)], kind: 'fill' },
    ]),
  ];
}
