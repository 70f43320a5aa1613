// Keeps the data that the page shows up to date. A page calls follow while it is drawn. Whatever
// it asks for is loaded again and again, and whatever it no longer asks for is cancelled.

import { get } from './api.js';

const period = 2000;
const overdueAfter = 6000;
const longestPause = 120_000;

// After a slow load, such as a long search, the daemon gets this many times as long to itself.
const restFactor = 5;

const feeds = new Map();
let onChange;

// A Feed has the value of its last load, or the error. While it is loading, it has no answer
// to its key yet, and its value, if any, is that of the key before.
class Feed {
  value = null;
  error = null;
  loading = true;
  used = true;
  // began is when the load that is under way did, or null.
  began = null;

  constructor(key, load, options) {
    this.key = key;
    this.load = load;
    this.options = options;
  }

  cancel() {
    clearTimeout(this.timer);
    this.request?.abort();
  }

  async refresh() {
    this.cancel();
    this.request = new AbortController();
    const { signal } = this.request;
    this.began = Date.now();
    const outcome = await this.load(signal).then((value) => ({ value }), (error) => ({ error }));
    if (signal.aborted) return;
    this.accept(outcome);
    this.schedule(Date.now() - this.began);
    this.began = null;
    onChange();
  }

  accept({ value = null, error = null }) {
    // During an outage the last answer stays, and the banner says how old it is.
    const keepsValue = error?.code === 'no_answer' && !this.loading;
    if (!keepsValue) this.value = value;
    this.error = error;
    this.loading = false;
  }

  get overdue() {
    return this.began !== null && Date.now() - this.began > overdueAfter;
  }

  get finished() {
    return this.options.once && !this.loading && this.error?.code !== 'no_answer';
  }

  schedule(took) {
    if (this.finished) return;
    const rest = this.options.steady ? 0 : Math.min(longestPause, restFactor * took);
    this.timer = setTimeout(() => {
      if (!document.hidden) this.refresh();
    }, Math.max(period, rest));
  }
}

// follow returns the Feed with this name. A new key starts it anew with load(signal).
// With the option once it loads only once, and with steady it does not slow down.
export function follow(name, key, load, options = {}) {
  const old = feeds.get(name);
  if (old?.key === key) {
    old.used = true;
    return old;
  }
  old?.cancel();
  const feed = new Feed(key, load, options);
  feed.value = old?.value ?? null;
  feeds.set(name, feed);
  feed.refresh();
  return feed;
}

export const followRoute = (route, options) => follow(route, '', (signal) => get(route, signal), options);

// dropUnused ends the feeds that nobody has asked for since its last call.
export function dropUnused() {
  for (const [name, feed] of feeds) {
    if (!feed.used) {
      feed.cancel();
      feeds.delete(name);
    }
    feed.used = false;
  }
}

export const allLoaded = () => [...feeds.values()].every((feed) => !feed.loading);

export function refreshAll() {
  for (const feed of feeds.values()) {
    if (!feed.finished) feed.refresh();
  }
}

// watchFeeds has listener called after each load.
export function watchFeeds(listener) {
  onChange = listener;
  document.addEventListener('visibilitychange', () => {
    if (!document.hidden) refreshAll();
  });
}
