// Everything that is in trouble, and then all queues, worst first.

import { sparkline } from './chart.js';
import { h } from './dom.js';
import { diskUse, figures } from './figures.js';
import { followRoute } from './follow.js';
import { age, clip, compact, number, plural } from './format.js';
import { isTrouble, refusalCounts, refusing } from './health.js';
import { filtered, list } from './list.js';
import { followQueues, followStatus } from './live.js';
import { latestSample, samples } from './rates.js';
import { hubFinding } from './websub.js';
import {
  alert, code, empty, facts, heading, orDash, panel, pending, pill, queueAddress, queueLink, subline, time,
} from './widgets.js';

const maxQueueAlerts = 3;

const firstQueue = `queues:
  - id: logs
    url: http://localhost:9200/logs/_bulk
    format: elasticsearch`;

// daemonAlerts are about what belongs to no one queue.
function daemonAlerts(status, queues) {
  const alerts = (status.warnings ?? []).map((advice) => alert({ tone: 'warn', label: 'Warning', advice }));
  const refusal = refusing(status);
  const shownWithQueue = queues.some((queue) => queue.refusals?.last?.time === status.refusals?.last?.time);
  if (refusal && !shownWithQueue) alerts.push(alert(refusal));
  return alerts;
}

function webhookAlerts(subscriptions, hub) {
  const alerts = [];
  const broken = subscriptions.filter((subscription) => subscription.problem);
  if (broken.length > 0) {
    const note = plural(broken.length, 'subscription');
    const finding = { tone: 'bad', label: 'Cannot run', note, quote: broken[0].problem };
    alerts.push(alert(finding, { subject: 'Subscriptions', href: '#/subscriptions' }));
  }
  const finding = hub && hubFinding(hub);
  if (finding) alerts.push(alert(finding, { subject: 'WebSub', href: '#/websub' }));
  return alerts;
}

function queueAlerts(troubled) {
  const more = troubled.length - maxQueueAlerts;
  const toAlert = ({ id, health }) => {
    const brief = { ...health, advice: !health.quote && health.advice, quote: health.quote && clip(health.quote, 300) };
    return alert(brief, { subject: id, href: queueAddress(id, health.tab) });
  };
  return [
    troubled.slice(0, maxQueueAlerts).map(toAlert),
    more > 0 && h('p.muted', `…and ${number(more)} more, at the top of the table.`),
  ];
}

function verdict(status, queues, troubled, otherAlerts) {
  if (status.canStore === false) {
    return heading('Events cannot be stored', 'Look for a full disk or, in a cluster, a lost quorum.');
  }
  if (troubled.length > 0) {
    const title = `${plural(troubled.length, 'queue')} ${troubled.length === 1 ? 'needs' : 'need'} attention`;
    return heading(title, `${number(queues.length - troubled.length)} of ${number(queues.length)} healthy`);
  }
  const note = queues.length > 0 && `${plural(queues.length, 'queue')}, none in trouble`;
  if (otherAlerts.length > 0) return heading('Something needs attention', note);
  return heading(queues.length > 0 ? 'All is well' : 'No queues yet', note);
}

const labelsOf = (queue) => (queue.findings.length > 0 ? queue.findings : [queue.health]);

function queueList(feed, descriptions) {
  const nameCell = ({ id, url }) => [queueLink(id), subline(descriptions.get(id)), subline(url)];
  const nodes = ({ holders }) => (holders.length > 2 ? plural(holders.length, 'node') : holders.join(', '));
  const depth = ({ id, health }) => sparkline(samples(id), health.tone === 'bad' ? 'bad' : 'accent');
  const delivered = ({ id }) => orDash(latestSample(id).outRate, (rate) => `${compact(rate)}/s`);
  const wordsOf = (queue) =>
    [queue.id, queue.url, descriptions.get(queue.id), queue.holders, labelsOf(queue).map(({ label }) => label)];
  return list({
    title: 'Queues',
    ...filtered(feed, 'Filter by id, URL, status or node', wordsOf),
    columns: [
      { title: 'Queue', cell: nameCell, kind: 'wide' },
      { title: 'Status', cell: (queue) => h('span.tags', labelsOf(queue).map(pill)) },
      feed.value.some((queue) => queue.holders.length > 0) && { title: 'Node', cell: nodes, kind: 'tight' },
      { title: 'Depth', cell: depth, kind: 'optional' },
      { title: 'Waiting', cell: (queue) => orDash(queue.items), kind: 'number' },
      { title: 'Oldest', cell: (queue) => orDash(queue.oldest, age), kind: 'number' },
      { title: 'Delivered', cell: delivered, kind: 'number' },
      { title: 'Dead', cell: (queue) => orDash(queue.dead), kind: 'number' },
    ],
    keyOf: (queue) => queue.id,
    whenEmpty: empty('Add a queue', 'Put one in the configuration, then run `hubctl reload`.', firstQueue),
  });
}

const diskPanel = ({ disks }) => disks.length > 0 && panel('Disks', disks.map(diskUse));

function refusalPanel({ refusals, node }) {
  const title = node ? `Requests that ${node} has refused` : 'Refused requests';
  if (!refusals?.last) return panel(title, h('p.muted', 'None since hubd started.'));
  return panel(title, facts([
    ['Count', refusalCounts(refusals)],
    ['The last', time(refusals.last.time)],
    ['From', refusals.last.client],
    ['Why', code(refusals.last.message)],
  ]));
}

export function overviewPage() {
  const feed = followQueues();
  const status = followStatus().value ?? {};
  const subscriptions = followRoute('subscriptions').value ?? [];
  const hub = followRoute('websub').value;
  const queues = feed.value;
  if (!queues) return h('div.card', pending(feed));
  const troubled = queues.filter((queue) => isTrouble(queue.health));
  const otherAlerts = [...daemonAlerts(status, queues), ...webhookAlerts(subscriptions, hub)];
  return [
    verdict(status, queues, troubled, otherAlerts),
    h('div.alerts', otherAlerts, queueAlerts(troubled)),
    queues.length > 0 && figures(queues),
    queueList(feed, new Map(subscriptions.map(({ id, description }) => [id, description]))),
    status.disks && h('div.pair', diskPanel(status), refusalPanel(status)),
  ];
}
