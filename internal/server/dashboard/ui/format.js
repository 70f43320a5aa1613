// Turns numbers and times into words.

import { now } from './api.js';

const whole = new Intl.NumberFormat('en');
const short = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

export const number = (n) => whole.format(n);

export const compact = (n) => short.format(n < 10 ? Math.round(n * 10) / 10 : Math.round(n));

export const plural = (n, noun) => `${number(n)} ${noun}${n === 1 ? '' : 's'}`;

export function bytes(n) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(n, 1)) / 10));
  const value = n / 1024 ** power;
  return `${value.toFixed(power && value < 10 ? 1 : 0)} ${units[power]}`;
}

function twoUnits(large, largeUnit, small, smallUnit) {
  const first = `${Math.floor(large)}${largeUnit}`;
  return small >= 1 ? `${first} ${Math.floor(small)}${smallUnit}` : first;
}

export function duration(seconds) {
  const s = Math.max(0, Math.round(seconds));
  if (s < 60) return `${s}s`;
  if (s < 3600) return twoUnits(s / 60, 'm', s % 60, 's');
  if (s < 86400) return twoUnits(s / 3600, 'h', (s % 3600) / 60, 'm');
  return twoUnits(s / 86400, 'd', (s % 86400) / 3600, 'h');
}

export const age = (time) => duration((now() - new Date(time)) / 1000);

// moment writes a time in the browser's zone, in a form that a search takes.
export function moment(time) {
  const date = new Date(time);
  const shifted = new Date(date - date.getTimezoneOffset() * 60_000);
  return shifted.toISOString().slice(0, 19).replace('T', ' ');
}

// withZone reads a typed time that has no zone in the browser's, where the daemon would
// take it for UTC. It leaves an age, and whatever it cannot read, for the daemon to judge.
export function withZone(text) {
  const [, day, clock = '00:00'] = text.match(/^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d(?::\d\d)?))?$/i) ?? [];
  const date = new Date(`${day}T${clock}`);
  const exists = !Number.isNaN(date.getTime()) && moment(date).startsWith(day);
  return exists ? date.toISOString() : text;
}

export const failure = ({ status, reason }) => (status ? `HTTP ${status}: ${reason}` : reason);

export const clip = (text, length) => (text.length > length ? `${text.slice(0, length)}…` : text);
