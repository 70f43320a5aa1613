// A queue's dead letters and the head of its subqueues. The lists hold still
// while they are read: they load again only when asked, or to or from empty.

import { path, post, stream } from './api.js';
import { h, patch } from './dom.js';
import { clip, failure, number, plural } from './format.js';
import { refresh } from './live.js';
import { action, empty, entry, facts, panel, payload, preview, problem, time } from './widgets.js';

const firstPage = 10;
const maxListed = 1000;

function itemList({ route, draw, whenEmpty, command }) {
  const entries = h('div');
  const foot = h('div.pager', { hidden: true });
  let limit = firstPage;
  let shown = { values: [] };
  let total;
  let loads = 0;

  function drawFoot() {
    const count = shown.values.length;
    const more = count < total && limit < maxListed && !shown.cut;
    foot.hidden = count === 0 && !shown.cut;
    patch(foot,
      h('span.muted', `The oldest ${number(count)}; there ${total === 1 ? 'is' : 'are'} ${number(total)} now.`, count < total && !more && [' For the rest, use ', h('code', command()), '.']),
      h('button', { onclick: load }, 'Refresh'),
      more && h('button', { onclick: () => { limit = Math.min(maxListed, limit * 5); load(); } }, 'Show more'));
  }

  async function load() {
    const turn = ++loads;
    const answer = await stream(`${route()}?limit=${limit}`).catch((error) => ({ values: [], cut: true, error }));
    if (turn !== loads) return;
    shown = answer;
    if (shown.error) entries.replaceChildren(problem(shown.error));
    else if (shown.values.length) entries.replaceChildren(...shown.values.map(draw));
    else entries.replaceChildren(shown.cut ? empty('Too large to show', 'The first item is larger than a page can hold.') : whenEmpty());
    drawFoot();
  }

  function count(n) {
    const stale = total === undefined || (!shown.cut && (n === 0) !== (shown.values.length === 0) && !entries.querySelector('[open]'));
    total = n;
    if (stale) load();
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
    kind: 'danger', ask: { title: `Purge ${what}?`, text: `What is purged from ${id} is deleted for good, and never delivered.`, verb: 'Purge' },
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
          ask: { title: `Replay ${all}?`, text: `They go to the end of ${id}. Any that are rejected again come back here.`, verb: 'Replay' },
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
