// A queue's subqueues, and the orders that they take.

import { getItems, path, post, query } from './api.js';
import { decode, preview, previewBytes } from './body.js';
import { confirmButton, orderButton } from './commands.js';
import { h } from './dom.js';
import { age, failure, number } from './format.js';
import { activity, isStopped } from './health.js';
import { list, pagesOf } from './list.js';
import { code, facts, orDash, pill, subline } from './widgets.js';

// controls returns the buttons for these subqueues, which are called name. All three are
// always there, so that none ever takes another's place under the pointer.
export function controls(name, subqueues) {
  const control = (label, done, applies, orderFor) => {
    const chosen = subqueues.filter((subqueue) => subqueue.state !== 'orphaned' && applies(subqueue));
    const work = async () => {
      await Promise.all(chosen.map((subqueue) => post(path`subqueues/${subqueue.name}/${orderFor(subqueue)}`)));
      return `${done} \`${name}\``;
    };
    return orderButton(label, chosen.length > 0 && work);
  };
  const retryOrder = (subqueue) => (subqueue.one_by_one ? 'start-one' : 'start');
  return [
    control('Retry now', 'Retrying', (s) => (s.error || s.deferred) && !isStopped(s), retryOrder),
    control('Start', 'Started', (s) => isStopped(s) || s.one_by_one, () => 'start'),
    control('Stop', 'Stopped', (s) => !isStopped(s), () => 'stop'),
  ];
}

function skipButton({ name, failed_head: id }) {
  return confirmButton('Skip', async (dialog) => {
    const route = path`subqueues/${name}`;
    const { rows } = await getItems(`${route}/items?${query({ id, limit: 1, preview: previewBytes })}`, dialog.signal);
    const first = await decode(rows[0], previewBytes);
    return {
      title: `Skip the first item of ${name}?`,
      content: [
        facts([['Id', code(id)], ['Body', preview(first)]]),
        h('p.muted', 'It becomes a dead letter, which can be replayed, and delivery goes on with the next.'),
      ],
      verb: 'Skip',
      work: async () => {
        await post(`${route}/skip?${query({ id })}`);
        return `Skipped \`${id}\``;
      },
    };
  });
}

function stateOf(subqueue) {
  if (subqueue.state !== 'running') return { tone: 'warn', label: subqueue.state };
  if (subqueue.error) return { tone: 'bad', label: 'failing' };
  return { tone: 'good', label: subqueue.one_by_one ? 'one by one' : 'running' };
}

function nameCell({ name, last_error: last }) {
  return [h('span.name', name), last && subline(`Last error, ${age(last.time)} ago: ${failure(last)}`)];
}

export function subqueueList({ subqueues, holders, deferred }) {
  const actions = (subqueue) => h('div.actions',
    subqueue.failed_head && skipButton(subqueue),
    subqueues.length > 1 && controls(subqueue.name, [subqueue]).slice(1));
  return list({
    title: 'Subqueues',
    page: pagesOf({ value: subqueues }),
    columns: [
      { title: 'Subqueue', cell: nameCell, kind: 'fill' },
      { title: 'State', cell: (s) => [pill(stateOf(s)), subline(activity(s))], kind: 'tight' },
      holders.length > 0 && { title: 'Node', cell: (s) => s.node, kind: 'tight' },
      { title: 'Waiting', cell: (s) => number(s.items), kind: 'number' },
      deferred > 0 && { title: 'Deferred', cell: (s) => orDash(s.deferred), kind: 'number' },
      { title: 'Items sent', cell: (s) => number(s.item_sent), kind: 'number' },
      { title: 'Requests failed', cell: (s) => number(s.requests_failed), kind: 'number' },
      { title: '', cell: actions, kind: 'tight' },
    ],
    keyOf: (subqueue) => subqueue.name,
  });
}
