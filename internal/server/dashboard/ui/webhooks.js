// Endpoints and subscriptions. The daemon masks secret ids and handlers' credentials.

import { get } from './api.js';
import { h } from './dom.js';
import { clip, number } from './format.js';
import { live } from './live.js';
import { browser, empty, heading, pill, problem, queueLink, table, tags, time } from './widgets.js';

const described = (name, { description }) => [name, h('span.sub', { title: description }, description)];

const topicColumns = [
  { title: 'Type', cell: (r) => h('code', r.type) },
  { title: 'Tags', cell: (r) => tags(r.tags) || h('span.faint', '–') },
];

function registrations(title, note, route, columns, whenEmpty) {
  let all;
  const list = browser(`All ${title.toLowerCase()}`, {
    textOf: (r) => [r.id, r.description, r.type, r.tags, r.handler_name].join(' '),
    draw: (rows) => table(columns(), rows, (r) => r.id),
    whenEmpty,
  });
  get(route).then((answer) => list.show(all = answer), (error) => list.element.append(problem(error)));
  return { content: [heading(title, note), list.element], update: () => all && list.show(all) };
}

export const endpointsPage = () => registrations(
  'Endpoints', ['What is sent to ', h('code', '/publish/ID'), ' gets the endpoint’s type and tags. A UUID is a secret, which only ', h('code', 'hubctl endpoint list'), ' shows in full.'], 'endpoints',
  () => [
    { title: 'Endpoint', cell: (e) => described(h('span.name', e.id), e), kind: 'wide' },
    ...topicColumns,
    { title: 'Added', cell: (e) => (e.configured ? 'in the configuration' : time(e.created)) },
  ],
  () => empty('No endpoints', 'Add one under `endpoints:` in the configuration, or run:', 'hubctl endpoint add --type deploy'));

function handler({ handler_name: name, handler_config: config }) {
  const target = String(config?.callback ?? config?.hubot_url ?? config?.script ?? '');
  return [name, h('span.sub', { title: clip(target, 2000) }, clip(target, 100))];
}

function subscriptionColumns() {
  const queues = new Map(live.queues?.map((queue) => [queue.id, queue]));
  const status = (s) => {
    const health = queues.get(s.id)?.health;
    return s.problem ? [pill('bad', 'Cannot run'), h('p', s.problem)] : health && pill(health.tone, health.label);
  };
  return [
    { title: 'Subscription', cell: (s) => described(queueLink(s.id), s), kind: 'wide' },
    ...topicColumns,
    { title: 'Handler', cell: handler, kind: 'wide' },
    { title: 'Status', cell: status },
    { title: 'Waiting', cell: (s) => number(queues.get(s.id)?.items ?? 0), kind: 'number' },
  ];
}

export const subscriptionsPage = () => registrations(
  'Subscriptions', 'Each hands the events that match its type and tags to a handler, through a queue of its own.', 'subscriptions',
  subscriptionColumns,
  () => empty('No subscriptions', 'Add one under `subscriptions:` in the configuration, or see:', 'hubctl subscription add --help'));
