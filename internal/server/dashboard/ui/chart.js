// Charts of samples, each {time, …values}, oldest first. The drawing stretches
// to its box, so the labels are HTML.

import { h } from './dom.js';
import { compact, duration } from './format.js';

// ceiling rounds up to a number whose half is round too.
function ceiling(n) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(n, 2)));
  return [1, 2, 3, 4, 6, 8, 10].map((step) => step * unit).find((top) => top >= Math.max(n, 2));
}

// spanOf lets the time axis grow in steps as samples gather.
function spanOf(samples) {
  const covered = samples.length ? samples.at(-1).time - samples[0].time : 0;
  return [30, 60, 120, 300, 600].map((seconds) => seconds * 1000).find((span) => span >= covered) ?? covered;
}

function trace(samples, field, tone, span, top) {
  const end = samples.at(-1)?.time;
  const points = samples.filter((s) => s[field] != null).map((s) => [(100 - ((end - s.time) / span) * 100).toFixed(2), (100 - (s[field] / top) * 100).toFixed(2)]);
  if (points.length === 0) return null;
  const line = `M${points.join('L')}h0`;
  return [h(`path.area.${tone}`, { d: `${line}V100H${points[0][0]}Z` }), h(`path.stroke.${tone}`, { d: line })];
}

const peak = (samples, fields) => Math.max(0, ...samples.flatMap((s) => fields.map((field) => s[field] ?? 0)));

const canvas = (label, ...content) => h('svg', { viewBox: '0 0 100 100', preserveAspectRatio: 'none', role: 'img', 'aria-label': label }, content);

function chart(title, samples, lines) {
  const top = ceiling(1.05 * peak(samples, lines.map((line) => line.field)));
  const span = spanOf(samples);
  const latest = (field) => (samples.at(-1)?.[field] == null ? '–' : compact(samples.at(-1)[field]));
  return h('section.card.chart',
    h('header', h('h2', title), h('div.legend', lines.map(({ field, label, tone }) => h(`span.${tone}`, label, h('b', latest(field)))))),
    h('div.plot',
      h('div.y', [top, top / 2, 0].map((value) => h('span', compact(value)))),
      canvas(title, [0, 50, 100].map((y) => h('line', { x1: 0, x2: 100, y1: y, y2: y })), lines.map(({ field, tone }) => trace(samples, field, tone, span, top))),
      h('div.x', h('span', `${duration(span / 1000)} ago`), h('span', 'now')),
      samples.length < 3 && h('span.hint', 'The chart fills while this page is open')));
}

export const charts = (samples) => h('div.charts',
  chart('Depth', samples, [{ field: 'items', label: 'Waiting', tone: 'accent' }]),
  chart('Items a second', samples, [{ field: 'inRate', label: 'In', tone: 'accent' }, { field: 'outRate', label: 'Delivered', tone: 'good' }]));

export const sparkline = (samples, tone) =>
  h('span.spark', canvas('Depth', trace(samples, 'items', tone, spanOf(samples), Math.max(10, peak(samples, ['items'])))));
