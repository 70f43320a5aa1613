// The parts that pages are made of.

import { path } from './api.js';
import { h, patch, prose } from './dom.js';
import { bytes, moment, number } from './format.js';

const pageSize = 50;
export const maxShownChars = 100_000;

// A tone is 'good', 'warn', 'bad' or 'plain'.
export const pill = (tone, label) => h(`span.pill.${tone}`, label);

export const heading = (title, note, ...actions) =>
  h('div.heading', h('div', h('h1', title), note && h('p.muted', note)), h('div.actions', actions));

export const panel = (title, actions, ...content) => h('section.card', h('header', h('h2', title), h('div.actions', actions)), content);

export const tile = (label, value, note, tone = '') => h(`div.card.tile.${tone}`, h('h2', label), h('strong', value), h('span.muted', note));

export const empty = (title, advice, example) => h('div.empty', h('h3', title), h('p.muted', prose(advice)), example && h('pre', example));

export const problem = (error) => h('div.empty', h('p.reason.bad', prose(error.message)));

export const time = (value) => h('time', { title: value }, moment(value));

export const tags = (list) => list?.length > 0 && h('span.tags', list.map((tag) => h('span.tag', tag)));

export const queueLink = (id) => h('a.name', { href: path`#/queues/${id}` }, id);

export const facts = (pairs) => h('dl', pairs.filter(([, value]) => value).map(([name, value]) => [h('dt', name), h('dd', value)]));

// table takes columns of {title, cell(row), kind}. On a narrow screen each row becomes a card.
export function table(columns, rows, keyOf) {
  const shown = columns.filter(Boolean);
  return h('table',
    h('thead', h('tr', shown.map(({ title, kind = '' }) => h(`th.${kind}`, title)))),
    h('tbody', rows.map((row) => h('tr', { 'data-key': keyOf(row) },
      shown.map(({ title, cell, kind = '' }) => h(`td.${kind}`, { 'data-label': title }, cell(row)))))));
}

export const searchBox = (label, attributes) => h('input', { type: 'search', placeholder: label, 'aria-label': label, ...attributes });

export const pager = (note, previous, next) =>
  h('div.pager', h('span.muted', note),
    h('button', { disabled: !previous, onclick: previous }, 'Previous'), h('button', { disabled: !next, onclick: next }, 'Next'));

// browser is a panel with a list of any length: it filters, and draws one page.
export function browser(title, { textOf, draw, whenEmpty }) {
  let rows = [];
  let first = 0;
  const list = h('div');
  const filter = searchBox('Filter', { oninput: () => turnTo(0) });

  function turnTo(start) {
    const wanted = filter.value.trim().toLowerCase();
    const found = wanted ? rows.filter((row) => textOf(row).toLowerCase().includes(wanted)) : rows;
    first = start < found.length ? start : 0;
    const end = Math.min(found.length, first + pageSize);
    filter.hidden = rows.length === 0;
    if (found.length === 0) return patch(list, rows.length ? empty('Nothing matches', 'Try a shorter filter.') : whenEmpty());
    patch(list, draw(found.slice(first, end)), found.length > pageSize && pager(
      `${number(first + 1)}–${number(end)} of ${number(found.length)}`,
      first > 0 && (() => turnTo(first - pageSize)), end < found.length && (() => turnTo(end))));
  }

  return { element: panel(title, filter, list), show(all) { rows = all; turnTo(first); } };
}

// entry is a line that opens. Its content is made the first time that it does.
export function entry(summary, content) {
  const inside = h('div.inside');
  const ontoggle = async () => {
    if (inside.hasChildNodes()) return;
    try {
      patch(inside, await content());
    } catch (error) {
      patch(inside, problem(error));
    }
  };
  return h('details.entry', { ontoggle }, h('summary', summary), inside);
}

export const preview = (item) => h('code.preview', item.body_base64 ? '(not UTF-8)' : item.body?.slice(0, 300) || '(empty)');

// payload shows an item's or a record's body as it is stored.
export function payload(item) {
  const text = item.body_base64 ?? item.body ?? '';
  return [
    item.body_base64 && h('p.muted', 'The body is not UTF-8, and is shown as Base64.'),
    h('pre', text.slice(0, maxShownChars) || '(empty)'),
    (text.length > maxShownChars || item.size > maxShownChars) && h('p.muted', `This is the start of ${bytes(item.size ?? text.length)}; hubctl prints it all.`),
  ];
}

export function toast(tone, message) {
  const note = h(`div.toast.${tone}`, { onclick: () => note.remove() }, prose(message));
  document.querySelector('.toast.good')?.remove();
  document.querySelector('#toasts').append(note);
  setTimeout(() => note.remove(), tone === 'bad' ? 20_000 : 5000);
}

function confirmed({ title, text, verb }, kind) {
  return new Promise((resolve) => {
    const dialog = h('dialog.card', { 'aria-label': title, onclose: () => { dialog.remove(); resolve(dialog.returnValue === 'yes'); } },
      h('h2', title), h('p.muted', text),
      h('div.actions', h('button', { autofocus: true, onclick: () => dialog.close() }, 'Cancel'), h(`button.primary.${kind}`, { onclick: () => dialog.close('yes') }, verb)));
    document.body.append(dialog);
    dialog.showModal();
  });
}

// Buttons whose order is under way. An attribute would not outlast a patch.
const busy = new WeakSet();

// action is a button that gives an order, once at a time, and reports what run returns or throws.
// With ask, which is {title, text, verb}, it asks first.
export function action(label, run, { kind = '', ask } = {}) {
  const onclick = async ({ currentTarget: button }) => {
    if (busy.has(button) || (ask && !(await confirmed(ask, kind)))) return;
    busy.add(button);
    const waiting = button.animate({ opacity: [1, 0.4, 1] }, { duration: 1200, iterations: Infinity });
    try {
      toast('good', await run());
    } catch (error) {
      toast('bad', error.message);
    }
    waiting.cancel();
    busy.delete(button);
  };
  return h(`button.${kind}`, { onclick, 'data-key': label }, label);
}
