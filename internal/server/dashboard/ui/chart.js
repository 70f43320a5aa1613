// Charts of samples, each {time, …values}, oldest first. The drawing stretches
// to its box, so the labels are HTML.

import { h } from './dom.js';
import { compact, duration } from './format.js';

// ceiling rounds up to a number whose half is round too.
function ceiling(n) {
  const least = Math.max(n, 2);
  const unit = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 3, 4, 6, 8, 10].map((step) => step * unit).find((top) => top >= least);
}

// spanOf lets the time axis grow in steps as samples gather.
function spanOf(samples) {
  const covered = samples.length ? samples.at(-1).time - samples[0].time : 0;
  return [30, 60, 120, 300, 600].map((seconds) => seconds * 1000).find((span) => span >= covered) ?? covered;
}

function trace(samples, { field, tone }, top) {
  const end = samples.at(-1)?.time;
  const span = spanOf(samples);
  const fromFarEdge = (share) => (100 - share * 100).toFixed(2);
  const points = samples
    .filter((sample) => sample[field] != null)
    .map((sample) => [fromFarEdge((end - sample.time) / span), fromFarEdge(sample[field] / top)]);
  if (points.length === 0) return null;
  const line = `M${points.join('L')}h0`;
  return [h(`path.area.${tone}`, { d: `${line}V100H${points[0][0]}Z` }), h(`path.stroke.${tone}`, { d: line })];
}

const peak = (samples, field) => Math.max(0, ...samples.map((sample) => sample[field] ?? 0));

function canvas(label, ...content) {
  return h('svg', { viewBox: '0 0 100 100', preserveAspectRatio: 'none', role: 'img', 'aria-label': label }, content);
}

function legend(samples, lines) {
  return h('div.legend', lines.map(({ field, label, tone }) => {
    const latest = samples.at(-1)?.[field];
    return h(`span.${tone}`, label, h('b', latest == null ? '–' : compact(latest)));
  }));
}

function chart(title, samples, lines) {
  const top = ceiling(1.05 * Math.max(...lines.map(({ field }) => peak(samples, field))));
  const grid = [0, 50, 100].map((y) => h('line', { x1: 0, x2: 100, y1: y, y2: y }));
  return h('section.card.chart',
    h('header', h('h2', title), legend(samples, lines)),
    h('div.plot',
      h('div.y', [top, top / 2, 0].map((value) => h('span', compact(value)))),
      canvas(title, grid, lines.map((line) => trace(samples, line, top))),
      h('div.x', h('span', `${duration(spanOf(samples) / 1000)} ago`), h('span', 'now')),
      samples.length < 3 && h('span.hint', 'The chart fills while this page is open')));
}

export function charts(samples) {
  const rates = [
    { field: 'inRate', label: 'In', tone: 'accent' },
    { field: 'outRate', label: 'Delivered', tone: 'good' },
  ];
  if (peak(samples, 'dropRate') > 0) rates.push({ field: 'dropRate', label: 'Dropped', tone: 'bad' });
  return h('div.charts',
    chart('Depth', samples, [{ field: 'items', label: 'Waiting', tone: 'accent' }]),
    chart('Items a second', samples, rates));
}

export function sparkline(samples, tone) {
  const top = Math.max(10, peak(samples, 'items'));
  return h('span.spark', canvas('Depth', trace(samples, { field: 'items', tone }, top)));
}
