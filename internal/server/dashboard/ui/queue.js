// One queue: why it is in trouble, its controls and its subqueues.

import { path, post } from './api.js';
import { h, patch } from './dom.js';
import { age, clip, failure, number } from './format.js';
import { activity, isStopped } from './health.js';
import { deadLetters, head } from './items.js';
import { refresh } from './live.js';
import { figures, reason } from './overview.js';
import { action, empty, heading, panel, pill, table } from './widgets.js';

// controls returns the buttons that make sense for these subqueues, which are called name.
function controls(name, subqueues) {
  const button = (label, done, which, orderFor, kind) => {
    const chosen = subqueues.filter((s) => s.state !== 'orphaned' && which(s));
    return chosen.length > 0 && action(label, async () => {
      await Promise.all(chosen.map((s) => post(path`subqueues/${s.name}/${orderFor(s)}`))).finally(refresh);
      return `${done} \`${name}\``;
    }, { kind });
  };
  return [
    button('Start', 'Started', (s) => isStopped(s) || s.one_by_one, () => 'start', 'primary'),
    button('Retry now', 'Retrying', (s) => s.error && !isStopped(s), (s) => (s.one_by_one ? 'start-one' : 'start')),
    button('Stop', 'Stopped', (s) => !isStopped(s), () => 'stop'),
  ];
}

function state(s) {
  if (s.state !== 'running') return pill('warn', s.state);
  return s.error ? pill('bad', 'failing') : pill('good', s.one_by_one ? 'one by one' : 'running');
}

function subqueues(queue) {
  const failed = queue.subqueues.filter((s) => s.last_error).sort((a, b) => new Date(b.last_error.time) - new Date(a.last_error.time))[0];
  return panel('Subqueues', null,
    table([
      { title: 'Subqueue', cell: (s) => [h('span.name', s.name), h('span.sub', activity(s))], kind: 'wide' },
      { title: 'State', cell: state },
      queue.nodes.length > 0 && { title: 'Node', cell: (s) => s.node },
      { title: 'Waiting', cell: (s) => number(s.items), kind: 'number' },
      { title: 'Items sent', cell: (s) => number(s.item_sent), kind: 'number' },
      { title: 'Requests failed', cell: (s) => number(s.requests_failed), kind: 'number' },
      queue.subqueues.length > 1 && { title: '', cell: (s) => h('div.actions', controls(s.name, [s])), kind: 'number' },
    ], queue.subqueues, (s) => s.name),
    failed && !queue.health.quoted && h('div.inside',
      h('p.muted', `Last error, ${age(failed.last_error.time)} ago on ${failed.name}`), h('pre', clip(failure(failed.last_error), 2000))));
}

export function queuePage(id) {
  const top = h('div.stack');
  const lists = [deadLetters(id), head()];
  return {
    content: [h('a.back', { href: '#/' }, '← All queues'), top, ...lists.map((list) => list.element)],
    update(queues) {
      const queue = queues.find((q) => q.id === id);
      for (const list of lists) list.element.hidden = !queue;
      if (!queue) return patch(top, h('div.card', empty(`There is no queue “${id}”`, 'A queue that is no longer configured goes once it is empty.')));
      const { health } = queue;
      patch(top,
        heading([id, pill(health.tone, health.label)], [queue.url, queue.format].filter(Boolean).join(' · '), controls(id, queue.subqueues)),
        h('div.alerts', health.reason && h(`div.alert.${health.tone}`, h('div.subject', h('strong', health.note)), h('p', reason(health, 2000)))),
        figures([queue], id),
        subqueues(queue));
      for (const list of lists) list.update(queue);
    },
  };
}
