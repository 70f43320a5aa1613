// The small parts that pages are made of. A tone is 'good', 'accent', 'warn' or 'bad'.

import { path } from './api.js';
import { h, prose } from './dom.js';
import { moment, number } from './format.js';

export const pill = ({ tone, label }) => h(`span.pill.${tone}`, label);

export function heading(title, note, ...actions) {
  return h('div.heading', h('div', h('h1', title), note && h('p.muted', note)), h('div.actions', actions));
}

export function panel(title, ...content) {
  return h('section.card', { 'data-key': title }, h('header', h('h2', title)), h('div.inside', content));
}

export function tile(label, value, note, tone = '') {
  return h(`div.card.tile.${tone}`, h('h2', label), h('strong', value), h('span.muted', note));
}

export function empty(title, advice, example) {
  return h('div.empty', h('h3', title), h('p.muted', prose(advice)), example && h('pre', example));
}

export const problem = (error) => h('div.empty', h('p.reason.bad', { role: 'alert' }, prose(error.message)));

// pending stands in for a feed that has no value.
export const pending = (feed) => (feed.error ? problem(feed.error) : h('div.empty', h('p.muted', 'Loading…')));

export const time = (value) => h('time', { datetime: value, title: value }, moment(value));

export const orDash = (value, format = number) => (value ? format(value) : h('span.faint', '–'));

export const tags = (list) => list?.length > 0 && h('span.tags', list.map((tag) => h('span.tag', tag)));

export const code = (text) => text && h('code', text);

// subline is a second, fainter line in a cell.
export const subline = (text) => text && h('span.sub', text);

export const queueAddress = (id, tab) => path`#/queues/${id}` + (tab ? `/${tab}` : '');

export const queueLink = (id) => h('a.name', { href: queueAddress(id) }, id);

// facts takes [name, value] pairs, and leaves out those with no value.
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  return known.length > 0 && h('dl', known.map(([name, value]) => [h('dt', name), h('dd', value)]));
}

// tabs takes {label, href, count, current} for each.
export function tabs(label, entries) {
  return h('nav.tabs', { 'aria-label': label }, entries.filter(Boolean).map((tab) =>
    h('a', { href: tab.href, 'data-key': tab.label, 'aria-current': tab.current && 'page' },
      tab.label,
      tab.count > 0 && h('span.count', number(tab.count)))));
}

// button without an onclick is disabled. It can still hold focus, which a disabled element would lose.
export function button(label, onclick, kind = '') {
  const attributes = { type: 'button', onclick, 'data-key': label, 'aria-disabled': !onclick && 'true' };
  return h(`button.${kind}`, attributes, label);
}

// alert shows a finding, as health.js describes one. It may have a subject, and be a link.
export function alert(finding, { subject, href } = {}) {
  const { tone, label, note, quote, advice } = finding;
  return h(`${href ? 'a' : 'div'}.alert.${tone}`, { href, 'data-key': subject ?? label },
    h('div.subject', subject && h('strong', subject), pill(finding), h('span.note', note)),
    quote && h('code.quote', quote),
    advice && h('p.muted', prose(advice)));
}

export function toast(tone, message) {
  const note = h(`div.toast.${tone}`, { onclick: () => note.remove() }, prose(message));
  document.querySelector('.toast.good')?.remove();
  document.querySelector('#toasts').append(note);
  setTimeout(() => note.remove(), tone === 'good' ? 5000 : 20_000);
}
