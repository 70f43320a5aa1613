// The address holds all of a page's state, as in #/queues/logs/dead?match=timeout.

import { query } from './api.js';

function parts() {
  const [, path, search] = location.hash.match(/^#?([^?]*)\??(.*)/);
  return { path: path || '/', search };
}

function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment; // It names nothing, and the page will say so.
  }
}

export const currentPath = () => parts().path;

export const segments = () => currentPath().split('/').slice(1).map(decode);

export const parameters = () => Object.fromEntries(new URLSearchParams(parts().search));

export const parameter = (name) => parameters()[name] ?? '';

// addressWith returns the present address with some parameters changed. An empty value removes one.
export function addressWith(changes) {
  const search = query({ ...parameters(), ...changes });
  return `#${currentPath()}${search && '?'}${search}`;
}

// go changes parameters in a step that Back undoes.
export function go(changes) {
  location.hash = addressWith(changes);
}

// adjust changes parameters, but adds no step to the history.
export function adjust(changes) {
  history.replaceState(history.state, '', addressWith(changes));
  dispatchEvent(new Event('hashchange'));
}
