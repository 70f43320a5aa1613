// One queue: what is wrong with it, its controls, and a tab for each part of it.

import { attemptsTab } from './attempts.js';
import { h } from './dom.js';
import { diskUse, figures } from './figures.js';
import { bytes, duration, number } from './format.js';
import { refusalCounts } from './health.js';
import { deadTab, deliveredTab, waitingTab } from './items.js';
import { list, pagesOf } from './list.js';
import { followQueues, followStatus } from './live.js';
import { controls, subqueueList } from './subqueues.js';
import { alert, empty, facts, heading, panel, pending, pill, queueAddress, subline, tabs } from './widgets.js';

function nodeList({ nodes }) {
  const state = (node) => (node.state === 'up'
    ? pill({ tone: 'good', label: 'up' })
    : pill({ tone: 'warn', label: `resting for ${duration(node.state_seconds ?? 0)}` }));
  return nodes?.length > 0 && list({
    title: 'Nodes of the destination',
    pageParameter: 'nodes',
    page: pagesOf({ value: nodes }),
    columns: [
      { title: 'Node', cell: (node) => [h('span.name', node.url), subline(node.error)], kind: 'fill' },
      { title: 'State', cell: state, kind: 'tight' },
    ],
    keyOf: (node) => node.url,
  });
}

function counters(queue) {
  const { counters: counted, refusals } = queue;
  const node = followStatus().value?.node;
  const ifAny = (count) => count > 0 && number(count);
  return panel(node ? `Counted by ${node} since it started` : 'Since hubd started', facts([
    ['Published', number(counted.published)],
    ['Delivered', number(counted.delivered)],
    ['Rejected', ifAny(counted.rejected)],
    ['Replayed', ifAny(counted.replayed)],
    ['Removed', ifAny(counted.removed)],
    ['Dropped', ifAny(counted.dropped)],
    ['Damaged', ifAny(counted.damaged)],
    ['Filtered out', ifAny(counted.filtered)],
    ['Condition errors', ifAny(counted.condition_errors)],
    ['Requests refused', refusals && refusalCounts(refusals)],
  ]));
}

function storage(queue) {
  const { retain_seconds: retain, retained_bytes: retained = 0 } = queue;
  return panel('Storage',
    facts([
      ['This queue', bytes(queue.disk_bytes)],
      ['Its limit', queue.max_size ? bytes(queue.max_size) : 'none'],
      ['Delivered items', retain && `${bytes(retained)}, kept for ${duration(retain)}`],
    ]),
    queue.disk && diskUse(queue.disk));
}

function statusTab(queue) {
  return [
    figures([queue], queue.id),
    subqueueList(queue),
    nodeList(queue),
    h('div.pair', counters(queue), storage(queue)),
  ];
}

const queueTabs = [
  { name: '', label: 'Status', draw: statusTab },
  { name: 'waiting', label: 'Waiting', draw: waitingTab, count: 'items' },
  { name: 'dead', label: 'Dead', draw: deadTab, count: 'dead' },
  { name: 'delivered', label: 'Delivered', draw: deliveredTab, count: 'retained' },
  { name: 'attempts', label: 'Attempts', draw: attemptsTab },
];

export function queuePage(id, tabName) {
  const queues = followQueues();
  if (!queues.value) return h('div.card', pending(queues));
  const queue = queues.value.find((each) => each.id === id);
  if (!queue) {
    const advice = 'A queue that is no longer configured goes once it is empty.';
    return h('div.card', empty(`There is no queue “${id}”`, advice));
  }
  const current = queueTabs.find((tab) => tab.name === tabName) ?? queueTabs[0];
  const destination = [queue.url, queue.format].filter(Boolean).join(' · ');
  const toAlert = (finding) => alert(finding, { href: finding.tab && queueAddress(id, finding.tab) });
  return [
    heading([h('span', id), pill(queue.health)], destination, controls(id, queue.subqueues)),
    tabs('Parts of the queue', queueTabs.map((tab) => ({
      label: tab.label, href: queueAddress(id, tab.name), count: queue[tab.count], current: tab === current,
    }))),
    current.draw === statusTab && h('div.alerts', queue.findings.map(toAlert)),
    current.draw(queue),
  ];
}
