// Remembers the scroll position and the focused link of each step in the history, for Back and Forward.

import { currentPath, parameter } from './address.js';

const places = new Map();
let step;
let path;

// move scrolls to where the user should be. It runs after each draw until the page has all its data, and so its height.
let move = null;

function returnTo({ top, link }) {
  const links = [...document.querySelectorAll('main a')];
  links.find((each) => each.getAttribute('href') === link)?.focus({ preventScroll: true });
  scrollTo(0, top);
}

function showOpenRow() {
  document.querySelector('.pinned, tr:has([aria-expanded=true])')?.scrollIntoView();
}

history.scrollRestoration = 'manual';

// leavePlace is called when the address has changed, before the new page is drawn.
export function leavePlace() {
  if (!history.state?.step) history.replaceState({ step: Math.random() }, '');
  if (history.state.step === step) return;
  places.set(step, { top: scrollY, link: document.activeElement.getAttribute('href') });
  step = history.state.step;
  const place = places.get(step);
  if (place) {
    move = () => returnTo(place);
  } else {
    move = parameter('open') ? showOpenRow : null;
    if (currentPath() !== path) scrollTo(0, 0);
  }
  path = currentPath();
}

// goToPlace is called after each draw. complete says that the page has all its data.
export function goToPlace(complete) {
  move?.();
  if (complete) move = null;
}

// Once the user acts, a slow page must not pull the view back.
for (const type of ['wheel', 'pointerdown', 'keydown']) {
  addEventListener(type, () => {
    move = null;
  }, { passive: true });
}
