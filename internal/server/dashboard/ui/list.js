// The one list that all pages use. It is drawn anew from its data and the address, which holds its
// search, its page and its open row. dom.js keeps focus and scroll from one draw to the next.

import { adjust, go, parameter } from './address.js';
import { h } from './dom.js';
import { number } from './format.js';
import { isSearching, searchForm } from './search.js';
import { button, empty, pending } from './widgets.js';

export const pageSize = 25;

// The address has the cursor of each page after the first, so that Previous knows where to go.
const cursorsIn = (name) => parameter(name).split(' ').filter(Boolean);

// list draws a panel with one page of rows.
//
//   title, note, actions   what its header shows
//   fields                 its search, as search.js describes it
//   page(cursor)           a feed of {rows, next, range}; the first page's cursor is ''
//   columns                {title, cell(row), kind} for each; on a narrow screen a row becomes a card
//   keyOf(row)             a string that identifies a row
//   details(key, row)      if set, rows open to show this; row is undefined if it is not on the page
//   whenEmpty              what stands in for the rows if there are none
//   pageParameter          for a second list on a page, its own name for the page in the address
export function list(options) {
  const { title, note, actions, fields = [], pageParameter = 'page' } = options;
  const cursors = cursorsIn(pageParameter);
  const feed = options.page(cursors.at(-1) ?? '');
  const attributes = { 'data-key': title, 'aria-label': title, 'aria-busy': String(feed.loading), tabindex: -1 };
  return h('section.card.list', attributes,
    h('header', h('div.subject', h('h2', title), h('span.muted', note)), h('div.actions', actions)),
    fields.length > 0 && searchForm(fields),
    h('div.rows',
      feed.value ? content(options, feed.value.rows, cursors) : pending(feed),
      pager(pageParameter, cursors, feed)));
}

function content(options, rows, cursors) {
  const openKey = options.details ? parameter('open') : '';
  const openElsewhere = openKey && !rows.some((row) => options.keyOf(row) === openKey);
  return [
    openElsewhere && h('div.inside.pinned',
      h('div.heading',
        h('div.subject', h('h3', `Id ${openKey}`), h('span.muted', 'It is not among the rows below')),
        button('Close', () => toggle(openKey))),
      options.details(openKey)),
    rows.length > 0 ? table(options, rows, openKey) : nothing(options, cursors),
  ];
}

function nothing({ fields = [], whenEmpty }, cursors) {
  if (cursors.length > 0) return empty('Nothing is left on this page', 'The pages before it may have more.');
  if (isSearching(fields)) return empty('Nothing matches', 'Change the search, or clear it.');
  return whenEmpty;
}

function toggle(key) {
  adjust({ open: parameter('open') === key ? '' : key, raw: '' });
}

function table({ columns, keyOf, details }, rows, openKey) {
  const shown = columns.filter(Boolean);
  const drawRow = (row) => {
    const key = keyOf(row);
    const cells = shown.map(({ title, cell, kind = '' }) => h(`td.${kind}`, { 'data-label': title }, cell(row)));
    if (!details) return h('tr', { 'data-key': key }, cells);
    const open = key === openKey;
    return [
      openableRow(key, open, cells),
      open && h('tr.details', { 'data-key': `details ${key}` },
        h('td', { colspan: shown.length }, h('div.inside', details(key, row)))),
    ];
  };
  return h('table',
    h('thead', h('tr', shown.map(({ title, kind = '' }) => h(`th.${kind}`, { scope: 'col' }, title)))),
    h('tbody', rows.map(drawRow)));
}

// openableRow opens at a click anywhere. Its first cell becomes a button, for the keyboard.
function openableRow(key, open, cells) {
  const [first] = cells;
  first.append(h('button.opener', { type: 'button', 'aria-expanded': String(open) }, [...first.childNodes]));
  const onclick = ({ target }) => {
    const selectsText = !getSelection().isCollapsed && !target.closest('button');
    if (!selectsText) toggle(key);
  };
  return h('tr.openable', { 'data-key': key, onclick }, cells);
}

function pager(pageParameter, cursors, { value, loading }) {
  if (cursors.length === 0 && !value?.next) return null;
  const turnTo = (wanted) => ({ currentTarget }) => {
    currentTarget.closest('.list').scrollIntoView();
    go({ [pageParameter]: wanted.join(' '), open: '' });
  };
  return h('div.pager',
    h('span.muted', { 'aria-live': 'polite' }, value?.range ?? `Page ${cursors.length + 1}`),
    button('Previous', cursors.length > 0 && turnTo(cursors.slice(0, -1))),
    button('Next', !loading && value?.next && turnTo([...cursors, value.next])));
}

// pagesOf is a list's page for rows that the browser has all of. They are feed's value.
export function pagesOf(feed, size = pageSize) {
  return (cursor) => {
    const all = feed.value;
    if (!all) return feed;
    const first = Number(cursor) || 0;
    const rows = all.slice(first, first + size);
    const end = first + rows.length;
    const next = end < all.length ? String(end) : '';
    const range = rows.length > 0 ? `${number(first + 1)}–${number(end)} of ${number(all.length)}` : null;
    return { value: { rows, next, range }, loading: Boolean(feed.loading) };
  };
}

// derive returns a feed whose value is worked out from another's.
export function derive({ value, error, loading }, convert) {
  return { value: value && convert(value), error, loading };
}

// filtered gives a list of such rows a filter. A row stays if wordsOf(row) has every word that was typed.
export function filtered(feed, placeholder, wordsOf) {
  const wanted = parameter('filter').toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (row) => {
    const text = wordsOf(row).flat().join(' ').toLowerCase();
    return wanted.every((word) => text.includes(word));
  };
  const needed = feed.value?.length > 0 || wanted.length > 0;
  return {
    fields: needed ? [{ name: 'filter', label: 'Filter', placeholder, instant: true }] : [],
    page: pagesOf(derive(feed, (rows) => (wanted.length > 0 ? rows.filter(matches) : rows))),
  };
}
