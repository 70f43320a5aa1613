// Endpoints and subscriptions. The daemon masks secret ids and handlers' credentials.

import { h, prose } from './dom.js';
import { followRoute } from './follow.js';
import { clip, plural } from './format.js';
import { isTrouble, worstFirst } from './health.js';
import { derive, filtered, list } from './list.js';
import { followQueues } from './live.js';
import { code, empty, heading, orDash, pill, queueLink, subline, tags, time } from './widgets.js';

const typesOf = ({ type }) => [type].flat().join(', ');

const topicColumn = {
  title: 'Type and tags',
  cell: (row) => [code(typesOf(row)), ' ', tags(row.tags), subline(row.where && `where ${row.where}`)],
  kind: 'medium',
};

const commonWords = (row) => [row.id, row.description, row.type, row.tags];

export function endpointsPage() {
  const note = 'What is sent to `/publish/ID` gets the endpoint’s type and tags. ' +
    'A UUID is a secret, which only `hubctl endpoint list` shows in full.';
  const advice = 'Add one under `endpoints:` in the configuration, or run:';
  return [
    heading('Endpoints', prose(note)),
    list({
      title: 'All endpoints',
      ...filtered(followRoute('endpoints'), 'Filter by id, description, type or tag', commonWords),
      columns: [
        { title: 'Endpoint', cell: (row) => [h('span.name', row.id), subline(row.description)], kind: 'wide' },
        topicColumn,
        { title: 'Added', cell: (row) => (row.configured ? 'in the configuration' : time(row.created)), kind: 'tight' },
      ],
      keyOf: (row) => `${row.id} ${row.created}`,
      whenEmpty: empty('No endpoints', advice, 'hubctl endpoint add --type deploy'),
    }),
  ];
}

// withHealth gives each subscription its queue's health, and sorts them worst first.
function withHealth(subscriptions, queues) {
  const byID = new Map(queues.map((queue) => [queue.id, queue]));
  const starting = { tone: 'accent', label: 'Starting' };
  return subscriptions.map((subscription) => {
    const { id, problem, handler_config: config } = subscription;
    const queue = byID.get(id);
    const health = problem ? { tone: 'bad', label: 'Cannot run', quote: problem } : queue?.health ?? starting;
    const target = String(config?.callback ?? config?.hubot_url ?? config?.script ?? '');
    return { ...subscription, health, target, items: queue?.items };
  }).sort(worstFirst);
}

function statusCell({ health }) {
  return [pill(health), health.quote ? h('code.quote', health.quote) : subline(health.note)];
}

export function subscriptionsPage() {
  const queues = followQueues().value ?? [];
  const feed = derive(followRoute('subscriptions'), (subscriptions) => withHealth(subscriptions, queues));
  const troubled = feed.value?.filter((row) => isTrouble(row.health)).length;
  const wordsOf = (row) => [...commonWords(row), row.handler_name, row.target, row.health.label, row.health.quote];
  const advice = 'Add one under `subscriptions:` in the configuration, or see:';
  return [
    heading('Subscriptions', 'Each sends the events that match its type and tags to a handler, through its own queue.'),
    list({
      title: 'All subscriptions',
      note: troubled > 0 && `${plural(troubled, 'subscription')} in trouble`,
      ...filtered(feed, 'Filter by id, type, tag, URL or status', wordsOf),
      columns: [
        { title: 'Subscription', cell: (row) => [queueLink(row.id), subline(row.description)], kind: 'medium' },
        { title: 'Status', cell: statusCell, kind: 'medium' },
        { title: 'Handler', cell: (row) => [row.handler_name, subline(clip(row.target, 200))], kind: 'medium' },
        topicColumn,
        { title: 'Waiting', cell: (row) => orDash(row.items), kind: 'number' },
      ],
      keyOf: (row) => row.id,
      whenEmpty: empty('No subscriptions', advice, 'hubctl subscription add --help'),
    }),
  ];
}
