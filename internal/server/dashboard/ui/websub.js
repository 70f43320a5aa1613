// The WebSub hub and its subscribers, those in trouble first.

import { get, now, path, post, query } from './api.js';
import { confirmButton } from './commands.js';
import { h, prose } from './dom.js';
import { follow, followRoute } from './follow.js';
import { bytes, duration, failure, number, plural } from './format.js';
import { list, pageSize } from './list.js';
import { termsOf } from './search.js';
import { code, empty, facts, heading, orDash, pending, pill, subline, tile } from './widgets.js';

const turnOn = `websub:
  url: https://hub.example.org/hub
  topics: ["https://blog.example.org/*"]`;

const turnOnAdvice = 'It sends feeds to their subscribers. Add this to the configuration, with your own URLs, ' +
  'then run `hubctl reload`.';

const fields = [
  { name: 'match', label: 'Text', placeholder: 'Part of an id, a callback or a topic' },
  { name: 'show', label: 'Status', choices: [['', 'All'], ['failing', 'Failing only']] },
];

// hubFinding says what is wrong with the hub, if anything is.
export function hubFinding({ failing, failing_topics: failingTopics }) {
  const notes = [
    failing > 0 && `${plural(failing, 'subscriber')} cannot be delivered to`,
    failingTopics > 0 && `${plural(failingTopics, 'topic')} cannot be fetched`,
  ].filter(Boolean);
  return notes.length > 0 && { tone: 'bad', label: 'Failing', note: notes.join('; ') };
}

// loadPage goes through the failing subscribers, and then through the rest. A cursor is PART:ID.
async function loadPage({ match, show }, cursor, signal) {
  const ask = async (terms) => {
    const page = await get(`websub/subscribers?${query({ match, limit: pageSize, ...terms })}`, signal);
    return { rows: page.subscribers ?? [], next: page.next };
  };
  const [part, after] = cursor.split(':');
  const inRest = part === 'rest';
  const failing = inRest ? { rows: [] } : await ask({ failing: true, topic_failing: true, after });
  if (failing.next) return { rows: failing.rows, next: `failing:${failing.next}` };
  if (show === 'failing') return failing;
  const rest = await ask({ after: inRest && after });
  const healthy = rest.rows.filter((subscriber) => !subscriber.error && !subscriber.fetch_error);
  return { rows: [...failing.rows, ...healthy], next: rest.next && `rest:${rest.next}` };
}

function statusCell({ error, fetch_error: fetchError, warning }) {
  const trouble = (label, cause) => cause && [pill({ tone: 'bad', label }), h('code.quote', failure(cause))];
  return [
    trouble('Failing', error),
    trouble('Topic cannot be fetched', fetchError),
    !error && !fetchError && pill(warning ? { tone: 'warn', label: 'Warning' } : { tone: 'good', label: 'Healthy' }),
    warning && subline(prose(warning)),
  ];
}

function resendButton({ id, callback, topic }) {
  return confirmButton('Resend', () => ({
    title: 'Send the latest content again?',
    content: facts([['To', code(callback)], ['Topic', code(topic)]]),
    verb: 'Resend',
    work: async () => {
      const { waiting } = await post(path`websub/subscribers/${id}/resend`);
      return waiting > 0 ? `Retrying the ${plural(waiting, 'update')} that it waits for` : 'Sent the latest content';
    },
  }));
}

// Strangers supply these URLs, so they are text and never links.
function subscriberCell({ id, callback, topic }) {
  return [h('span.name', callback), subline(topic), subline(code(id))];
}

const leaseCell = ({ expires }) => (expires ? `in ${duration((new Date(expires) - now()) / 1000)}` : 'never');

function subscriberList() {
  const terms = termsOf(fields);
  const advice = 'They show here once they have confirmed. `hubctl websub add` carries one over from another hub.';
  return list({
    title: 'Subscribers',
    fields,
    page: (cursor) => follow('subscribers', `${query(terms)} ${cursor}`, (signal) => loadPage(terms, cursor, signal)),
    columns: [
      { title: 'Callback, topic and id', cell: subscriberCell, kind: 'wide' },
      { title: 'Status', cell: statusCell, kind: 'medium' },
      { title: 'Signature', cell: (subscriber) => subscriber.signature ?? 'none', kind: 'tight' },
      { title: 'Waiting', cell: (subscriber) => orDash(subscriber.waiting), kind: 'number' },
      { title: 'Lease ends', cell: leaseCell, kind: 'number' },
      { title: '', cell: resendButton, kind: 'tight' },
    ],
    keyOf: (subscriber) => subscriber.id,
    whenEmpty: empty('No subscribers', advice),
  });
}

function tiles(hub) {
  const failing = hub.failing + hub.failing_topics;
  const failures = `${plural(hub.failing, 'subscriber')}, ${plural(hub.failing_topics, 'topic')}`;
  return h('div.tiles',
    tile('Subscribers', number(hub.subscribers), `to ${plural(hub.topics, 'topic')}`),
    tile('Failing', number(failing), failures, failing ? 'bad' : ''),
    tile('Deliveries waiting', number(hub.waiting), `${bytes(hub.stored_bytes)} stored`),
    tile('To verify', number(hub.verifying), `and ${plural(hub.fetching, 'topic')} to fetch`));
}

export function websubPage() {
  const feed = followRoute('websub');
  const hub = feed.value;
  if (!hub) {
    const off = feed.error?.code === 'not_found';
    const standIn = off ? empty('The WebSub hub is off', turnOnAdvice, turnOn) : pending(feed);
    return [heading('WebSub'), h('div.card', standIn)];
  }
  const note = hub.node ? `${hub.url} · run by node ${hub.node}` : hub.url;
  return [heading('WebSub', note), tiles(hub), subscriberList()];
}
