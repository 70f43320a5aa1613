// Remembers the scroll position and the focused link of each step in the history, for Back and Forward.

import { currentPath } from './address.js';

const places = new Map();
let step;
let path;

// The place to return to. A page may need several draws to reach its full height.
let destination = null;

history.scrollRestoration = 'manual';

// leavePlace is called when the address has changed, before the new page is drawn.
export function leavePlace() {
  if (!history.state?.step) history.replaceState({ step: Math.random() }, '');
  if (history.state.step === step) return;
  places.set(step, { top: scrollY, link: document.activeElement.getAttribute('href') });
  step = history.state.step;
  destination = places.get(step) ?? null;
  if (!destination && currentPath() !== path) scrollTo(0, 0);
  path = currentPath();
}

// returnToPlace is called after each draw. complete says that the page has all its data.
export function returnToPlace(complete) {
  if (!destination) return;
  const links = [...document.querySelectorAll('main a')];
  links.find((link) => link.getAttribute('href') === destination.link)?.focus({ preventScroll: true });
  scrollTo(0, destination.top);
  if (complete) destination = null;
}

// Once the user acts, a slow page must not pull the view back.
for (const type of ['wheel', 'pointerdown', 'keydown']) {
  addEventListener(type, () => {
    destination = null;
  }, { passive: true });
}
