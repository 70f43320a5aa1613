// Draws the page that the address names, whenever the address or the data changes.
// A page is a function of those two, and keeps no state of its own.

import { segments } from './address.js';
import { signIn, signOut, takeLink } from './api.js';
import { patch, prose, rememberFocus } from './dom.js';
import { allLoaded, dropUnused, followRoute, refreshAll, watchFeeds } from './follow.js';
import { moment } from './format.js';
import { inboxPage } from './inbox.js';
import { followQueues, followStatus } from './live.js';
import { overviewPage } from './overview.js';
import { goToPlace, leavePlace } from './place.js';
import { queuePage } from './queue.js';
import { endpointsPage, subscriptionsPage } from './registrations.js';
import { websubPage } from './websub.js';
import { pill, toast } from './widgets.js';

const element = (selector) => document.querySelector(selector);

const pages = new Map(Object.entries({
  queues: (id, tab) => (id ? queuePage(id, tab) : overviewPage()),
  inbox: inboxPage,
  endpoints: endpointsPage,
  subscriptions: subscriptionsPage,
  websub: websubPage,
}));

function bannerText({ value, error }) {
  if (error) return [prose(error.message), value && ` What you see is from ${moment(value.time)}.`, ' Trying again…'];
  if (value?.canStore === false) return 'hubd cannot store events, and is refusing publishers. Its log says why.';
  if (followQueues().overdue) return 'hubd is slow to report on its queues, so their figures are out of date.';
  return '';
}

function drawConnection() {
  const status = followStatus();
  const offline = Boolean(status.error);
  const wasOffline = document.body.classList.contains('offline');
  document.body.classList.toggle('offline', offline);
  if (wasOffline && !offline) refreshAll();

  const pulse = offline ? { tone: 'bad', label: 'Offline' } : { tone: 'good', label: 'Live' };
  patch(element('#pulse'), !status.loading && pill(pulse));
  patch(element('#banner'), bannerText(status));

  const failing = followQueues().value?.filter((queue) => queue.health.tone === 'bad').length;
  const title = failing ? `(${failing}) Bulkhub` : 'Bulkhub';
  document.title = offline ? 'Offline · Bulkhub' : title;
}

function drawFooter() {
  const about = followRoute('ui/about', { once: true }).value;
  const daemon = about && [`hubd ${about.version}`, about.node && ` on node ${about.node}`, ' · '];
  patch(element('footer'), daemon, `Times are in ${Intl.DateTimeFormat().resolvedOptions().timeZone}`);
}

function drawPage() {
  const [name, ...rest] = segments();
  const section = pages.has(name) ? name : 'queues';
  for (const link of document.querySelectorAll('.bar nav a')) {
    link.ariaCurrent = link.dataset.section === section ? 'page' : null;
  }
  patch(element('main'), pages.get(section)(...rest));
}

function draw() {
  const restoreFocus = rememberFocus();
  drawConnection();
  drawPage();
  drawFooter();
  dropUnused();
  restoreFocus();
  goToPlace(allLoaded());
}

const showError = (error) => toast('bad', error.message);

async function navigate() {
  const link = takeLink();
  if (link) await signIn({ link }).catch(showError);
  leavePlace();
  draw();
}

element('#sign-out').onclick = () => signOut().catch(showError);
addEventListener('hashchange', navigate);
addEventListener('popstate', () => element('dialog')?.close());
watchFeeds(draw);
navigate();
