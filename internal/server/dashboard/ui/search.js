// A list's search form, whose values are parameters of the address.
//
// A field is {name, label, placeholder}, and may have:
//
//   choices   [value, label] pairs, which make it a menu
//   instant   it applies as one types, and is the form's only field
//   extra     on a narrow screen it is hidden until it is asked for
//   hidden    a link sets it, and the form only clears it

import { adjust, go, parameter } from './address.js';
import { withoutEmpty } from './api.js';
import { h } from './dom.js';
import { withZone } from './format.js';
import { button } from './widgets.js';

// A new search starts on the first page of every list.
export const fromTheStart = { page: '', causes: '', open: '' };

// selectionFields are the terms that queues and the inbox have in common.
export const selectionFields = [
  { name: 'match', label: 'Text', placeholder: 'Exact text to find' },
  { name: 'where', label: 'Condition', placeholder: 'status >= 500', extra: true },
  { name: 'since', label: 'Since', placeholder: '2h, or 2027-01-02 10:00', extra: true },
  { name: 'until', label: 'Until', placeholder: 'now', extra: true },
];

export const isSearching = (fields) => fields.some(({ name }) => parameter(name));

// termsOf returns the fields that are set, as the daemon takes them.
export function termsOf(fields) {
  const terms = withoutEmpty(Object.fromEntries(fields.map(({ name }) => [name, parameter(name)])));
  if (terms.since) terms.since = withZone(terms.since);
  if (terms.until) terms.until = withZone(terms.until);
  return terms;
}

function menu({ name, choices }) {
  const value = parameter(name);
  const listed = choices.some(([choice]) => choice === value);
  const all = listed ? choices : [...choices, [value, value]];
  return h('select', { name, value, onchange: ({ target }) => target.form.requestSubmit() },
    all.map(([choice, label]) => h('option', { value: choice, selected: choice === value }, label)));
}

function textField({ name, placeholder, instant }) {
  return h('input', {
    type: 'search',
    name,
    placeholder,
    value: parameter(name),
    autocomplete: 'off',
    autocapitalize: 'off',
    spellcheck: 'false',
    oninput: instant && (({ target }) => adjust({ ...fromTheStart, [name]: target.value })),
  });
}

function labelled(field) {
  const control = field.choices ? menu(field) : textField(field);
  return h(`label.${field.extra ? 'extra' : ''}`, { 'data-key': field.name }, h('span', field.label), control);
}

function submit(event) {
  event.preventDefault();
  const values = [...new FormData(event.target)].map(([name, value]) => [name, value.trim()]);
  go({ ...fromTheStart, ...Object.fromEntries(values) });
}

export function searchForm(fields) {
  if (fields[0].instant) {
    const onsubmit = (event) => event.preventDefault();
    return h('form.search.instant', { role: 'search', onsubmit }, labelled(fields[0]));
  }
  const extras = fields.filter((field) => field.extra);
  const expanded = extras.length === 0 || parameter('more') || isSearching(extras);
  const clear = ({ currentTarget }) => {
    for (const input of currentTarget.form.querySelectorAll('input')) input.value = '';
    go({ ...fromTheStart, ...Object.fromEntries(fields.map(({ name }) => [name, ''])) });
  };
  return h(`form.search.${expanded ? 'expanded' : ''}`, { role: 'search', onsubmit: submit },
    fields.filter((field) => !field.hidden).map(labelled),
    h('div.actions',
      h('button', 'Search'),
      button('Clear', isSearching(fields) && clear, 'quiet'),
      !expanded && button('More filters', () => adjust({ more: 'true' }), 'quiet.narrow')));
}
