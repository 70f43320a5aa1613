// A queue's dead letters and the head of its subqueues. A list loads again
// when its length is out of date, but holds still while it is being read.

import { path, post, stream } from './api.js';
import { h, patch } from './dom.js';
import { clip, failure, moment, number, plural } from './format.js';
import { refresh } from './live.js';
import { action, empty, entry, facts, panel, payload, preview, problem, time } from './widgets.js';

const firstPage = 10;
const maxListed = 1000;

function itemList({ route, draw, whenEmpty, command }) {
  const entries = h('div');
  const foot = h('div.pager', { hidden: true });
  let limit = firstPage;
  let shown = { values: [] };
  let loaded = Date.now();
  let total;
  let loads = 0;
  let loading = false;

  function drawFoot() {
    const count = shown.values.length;
    const more = count < total && limit < maxListed && !shown.cut;
    foot.hidden = count === 0 && !shown.cut;
    patch(foot,
      h('span.muted', count < total ? `The oldest ${number(count)} of ${number(total)}` : 'All of them', `, as of ${moment(loaded)}.`, count < total && !more && [' For the rest, use ', h('code', command()), '.']),
      h('button', { onclick: load }, 'Refresh'),
      more && h('button', { onclick: () => { limit = Math.min(maxListed, limit * 5); load(); } }, 'Show more'));
  }

  async function load() {
    const turn = ++loads;
    loading = true;
    const answer = await stream(`${route()}?limit=${limit}`).catch((error) => ({ values: [], error }));
    if (turn !== loads) return;
    loading = false;
    shown = answer;
    loaded = Date.now();
    if (shown.error) entries.replaceChildren(problem(shown.error));
    else if (shown.values.length) entries.replaceChildren(...shown.values.map(draw));
    else entries.replaceChildren(shown.cut ? empty('Too large to show', 'The first item is larger than a page can hold.') : whenEmpty());
    drawFoot();
  }

  function count(n) {
    const stale = total === undefined || shown.error || (!shown.cut && Math.min(n, limit) !== shown.values.length && !entries.querySelector('[open], :hover, :focus-visible'));
    total = n;
    if (stale && !loading) load();
    else drawFoot();
  }

  return { content: [entries, foot], load, count };
}

export function deadLetters(id) {
  const remove = (verb, done, which) => async () => {
    try {
      const { count } = await post(path`queues/${id}/dead/${verb}`, which);
      return `${done} ${plural(count, 'dead letter')}`;
    } finally {
      await Promise.all([refresh(), list.load()]);
    }
  };
  const purge = (label, what, which) => action(label, remove('purge', 'Purged', which), {
    kind: 'danger', ask: { title: `Purge ${what}?`, text: `This deletes from “${id}” for good. What is purged is never delivered.`, verb: 'Purge' },
  });
  const list = itemList({
    route: () => path`queues/${id}/dead`,
    command: () => `hubctl dead list ${id}`,
    whenEmpty: () => empty('No dead letters', 'An item that the destination rejects is kept here, with the reason.'),
    draw: (letter) => entry([time(letter.time), h('span.why', clip(failure(letter), 200)), preview(letter)], () => [
      facts([['Id', h('code', letter.id)], ['Arrived', time(letter.arrived)], ['Reason', h('code', failure(letter))]]),
      payload(letter),
      h('div.actions', action('Replay', remove('replay', 'Replayed', { ids: [letter.id] }), { kind: 'primary' }), purge('Purge', 'this dead letter', { ids: [letter.id] })),
    ]),
  });
  const actions = h('div.actions');
  return {
    element: panel('Dead letters', actions, list.content),
    update({ dead }) {
      const all = `all dead letters (${number(dead)} now)`;
      patch(actions, dead > 0 && [
        action('Replay all', remove('replay', 'Replayed', { all: true }), {
          ask: { title: `Replay ${all}?`, text: `They go to the end of “${id}”. Any that are rejected again come back here.`, verb: 'Replay' },
        }),
        purge('Purge all', all, { all: true }),
      ]);
      list.count(dead);
    },
  };
}

export function head() {
  let subqueues = [];
  const chosen = () => subqueues.find((s) => s.name === choice.value);
  const choice = h('select', { 'aria-label': 'Subqueue', onchange: () => { list.count(chosen().items); list.load(); } });
  const list = itemList({
    route: () => path`subqueues/${choice.value}/items`,
    command: () => `hubctl head ${choice.value} -n N`,
    whenEmpty: () => empty('Nothing waits', 'Items that are yet to be delivered show here, the next one first.'),
    draw: (item) => entry([time(item.time), preview(item)], () => [facts([['Id', h('code', item.id)]]), payload(item)]),
  });
  return {
    element: panel('Head', choice, list.content),
    update(queue) {
      ({ subqueues } = queue);
      patch(choice, subqueues.map((s) => h('option', s.name)));
      choice.hidden = subqueues.length < 2;
      if (chosen()) list.count(chosen().items);
    },
  };
}
