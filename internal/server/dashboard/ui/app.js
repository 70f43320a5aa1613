// Chooses the page by the address. A page is {content, update}: update, if it
// has one, is called with the queues after each poll.

import { get, signIn, signOut, takeLink } from './api.js';
import { h, patch, prose } from './dom.js';
import { moment } from './format.js';
import { inboxPage } from './inbox.js';
import { live, watch } from './live.js';
import { overviewPage } from './overview.js';
import { queuePage } from './queue.js';
import { endpointsPage, subscriptionsPage } from './webhooks.js';
import { websubPage } from './websub.js';
import { toast } from './widgets.js';

const $ = (selector) => document.querySelector(selector);

const pages = new Map(Object.entries({
  queues: (id) => (id ? queuePage(id) : overviewPage()),
  inbox: inboxPage,
  endpoints: endpointsPage,
  subscriptions: subscriptionsPage,
  websub: websubPage,
}));

let page;
let lastAnswer;

async function navigate() {
  const link = takeLink();
  if (link) await signIn({ link }).catch((error) => toast('bad', error.message));
  const [, name, id] = location.hash.split('/'); // An id has nothing that needs escaping.
  const section = pages.has(name) ? name : 'queues';
  for (const tab of document.querySelectorAll('nav a')) tab.ariaCurrent = tab.dataset.section === section ? 'page' : null;
  page = pages.get(section)(id);
  $('main').replaceChildren(...page.content);
  scrollTo(0, 0);
  if (live.queues) page.update?.(live.queues);
}

function polled() {
  patch($('#pulse'), live.error ? h('span.pill.bad', 'Offline') : h('span.pill.good', 'Live'));
  document.body.classList.toggle('offline', Boolean(live.error));
  $('#banner').hidden = !live.error && live.ready;
  if (live.error) {
    document.title = 'Offline · Bulkhub';
    patch($('#banner'), prose(live.error.message), lastAnswer && ` What you see is from ${moment(lastAnswer)}.`, ' Trying again…');
    return;
  }
  patch($('#banner'), 'hubd cannot store events, and is refusing publishers. Its log says why.');
  lastAnswer = Date.now();
  const bad = live.queues.filter((queue) => queue.health.tone === 'bad').length;
  document.title = bad ? `(${bad}) Bulkhub` : 'Bulkhub';
  page.update?.(live.queues);
}

$('#sign-out').onclick = () => signOut().catch((error) => toast('bad', error.message));
addEventListener('hashchange', navigate);
await navigate();
watch(polled);
get('ui/about').then(({ version, node }) => patch($('footer'), `hubd ${version}`, node && ` on node ${node}`), () => {}); // The poll reports an outage.
