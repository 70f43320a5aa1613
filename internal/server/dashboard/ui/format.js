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

export function duration(seconds) {
  const s = Math.max(0, Math.round(seconds));
  const two = (large, largeUnit, small, smallUnit) => `${Math.floor(large)}${largeUnit}${small >= 1 ? ` ${Math.floor(small)}${smallUnit}` : ''}`;
  if (s < 60) return `${s}s`;
  if (s < 3600) return two(s / 60, 'm', s % 60, 's');
  if (s < 86400) return two(s / 3600, 'h', (s % 3600) / 60, 'm');
  return two(s / 86400, 'd', (s % 86400) / 3600, 'h');
}

export const age = (time) => duration((now() - new Date(time)) / 1000);

const moments = new Intl.DateTimeFormat(undefined, { month: 'short', day: 'numeric', hour: '2-digit', minute: '2-digit', second: '2-digit', hourCycle: 'h23' });

export const moment = (time) => moments.format(new Date(time));

export const failure = ({ status, reason }) => (status ? `HTTP ${status}: ${reason}` : reason);

export const clip = (text, length) => (text.length > length ? `${text.slice(0, length)}…` : text);
