// Keeps the samples that the charts draw: how many items wait, and how many a second come and go.

const keptFor = 600_000;
const averagedOver = 10_000;

const idle = { items: 0, arrived: 0, delivered: 0, dropped: 0 };

// A frame has one poll's total, and the counts of each queue that was not idle, so idle ones take no memory.
let frames = [];
let previous = new Map();

export const sum = (list, of) => list.reduce((total, each) => total + of(each), 0);

export const waitingIn = (queue) => sum(queue.subqueues, (subqueue) => subqueue.items);

// droppedFrom also covers the other nodes of a cluster, which count in the subqueues that they hold.
export function droppedFrom(queue) {
  return Math.max(queue.counters.dropped, sum(queue.subqueues, (subqueue) => subqueue.dropped ?? 0));
}

// growth is 0 for a count that has started again.
const growth = (before, after) => Math.max(0, after - before);

function countOnOneNode(old, queue) {
  const grown = (name) => growth(old.counters[name], queue.counters[name]);
  return { arrived: grown('published') + grown('replayed'), delivered: grown('delivered'), dropped: grown('dropped') };
}

// countInCluster works from the subqueues, which cover all nodes. A queue's counters are only one node's.
function countInCluster(old, queue) {
  const delivered = sum(queue.subqueues, (subqueue) => {
    const before = old.subqueues.find(({ name, node }) => name === subqueue.name && node === subqueue.node);
    return before ? growth(before.item_sent, subqueue.item_sent) : 0;
  });
  const dropped = growth(droppedFrom(old), droppedFrom(queue));
  const left = delivered + dropped + growth(old.dead, queue.dead);
  const arrived = Math.max(countOnOneNode(old, queue).arrived, waitingIn(queue) - waitingIn(old) + left);
  return { arrived, delivered, dropped };
}

// measure returns what has happened in a queue since the poll before.
function measure(queue) {
  const old = previous.get(queue.id);
  const items = waitingIn(queue);
  if (!old || old.unknown || queue.unknown) return { ...idle, items };
  const count = queue.subqueues.some((subqueue) => subqueue.node) ? countInCluster : countOnOneNode;
  return { ...count(old, queue), items };
}

export function record(queues) {
  const time = Date.now();
  const seconds = frames.length > 0 ? (time - frames.at(-1).time) / 1000 : 0;
  if (frames.length > 0 && seconds < 1) return; // A rate over a moment is noise.
  const total = { ...idle };
  const busy = new Map();
  for (const queue of queues) {
    const counts = measure(queue);
    for (const field of Object.keys(total)) total[field] += counts[field];
    if (Object.values(counts).some(Boolean)) busy.set(queue.id, counts);
  }
  frames = frames.filter((frame) => frame.time > time - keptFor);
  frames.push({ time, seconds, total, busy });
  previous = new Map(queues.map((queue) => [queue.id, queue]));
}

// sampleAt averages the rates, or a queue that sends in batches would seem to stop and start.
function sampleAt(index, id) {
  const countsIn = (frame) => (id ? frame.busy.get(id) ?? idle : frame.total);
  const { time } = frames[index];
  const recent = frames.slice(Math.max(0, index - 9), index + 1).filter((frame) => frame.time > time - averagedOver);
  const seconds = sum(recent, (frame) => frame.seconds);
  const rate = (field) => (seconds > 0 ? sum(recent, (frame) => countsIn(frame)[field]) / seconds : null);
  return {
    time,
    items: countsIn(frames[index]).items,
    inRate: rate('arrived'),
    outRate: rate('delivered'),
    dropRate: rate('dropped'),
  };
}

// samples returns a queue's history, or with no id that of all together.
export const samples = (id) => frames.map((_, index) => sampleAt(index, id));

export const latestSample = (id) => sampleAt(frames.length - 1, id);
