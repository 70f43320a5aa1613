// Calls to the daemon, and the session that they carry. The session is in
// localStorage, which, unlike a cookie, no other port or site can use.

const sessionKey = `bulkhub session ${location.pathname}`;

// The daemon's clock less the browser's, to about a second.
let skew = 0;

// now is the time by the daemon's clock, which stamps every item.
export const now = () => Date.now() + skew;

// path`queues/${id}` escapes what is put in.
export const path = (texts, ...values) => String.raw(texts, ...values.map(encodeURIComponent));

// withoutEmpty leaves out the fields that are unset, since the daemon refuses an empty term.
export const withoutEmpty = (fields) => Object.fromEntries(Object.entries(fields).filter(([, value]) => value));

export const query = (fields) => new URLSearchParams(withoutEmpty(fields)).toString();

const errorFrom = ({ message, code }) => Object.assign(new Error(message), { code });

function noAnswer() {
  throw errorFrom({ message: 'hubd does not answer', code: 'no_answer' });
}

async function send(method, url, { body, headers, signal } = {}) {
  const options = { method, headers, signal, body: body && JSON.stringify(body), cache: 'no-store' };
  const response = await fetch(url, options).catch(noAnswer);
  if (response.ok) return response;
  if (response.status === 502 || response.status === 504) noAnswer(); // A proxy speaks for the daemon.
  const refusal = await response.json().catch(() => ({}));
  throw errorFrom({ message: `the reply was HTTP ${response.status}`, ...refusal });
}

async function call(method, route, options) {
  const headers = { Authorization: `Bearer ${localStorage.getItem(sessionKey)}` };
  try {
    const response = await send(method, `../api/${route}`, { ...options, headers });
    const difference = Date.parse(response.headers.get('Date')) + 500 - Date.now();
    skew = Math.abs(difference) > 3000 ? difference : 0;
    return response;
  } catch (error) {
    if (error.code === 'unauthorized') await signOut('your session has ended; sign in again');
    throw error;
  }
}

export async function get(route, signal) {
  const response = await call('GET', route, { signal });
  return response.json().catch(noAnswer);
}

export async function post(route) {
  const response = await call('POST', route);
  return response.json().catch(noAnswer);
}

// ready is false only if the daemon itself says that it cannot store events.
export function ready(signal) {
  return send('GET', '../readyz', { signal }).then(() => true, (error) => error.code !== 'unavailable');
}

// readStream calls use with the value on each line, and returns the stream's closing line.
async function readStream(response, use) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = '';
  for (;;) {
    const part = await reader.read().catch(noAnswer);
    if (part.done) noAnswer();
    const lines = (unfinished + part.value).split('\n');
    unfinished = lines.pop();
    for (const line of lines) {
      const value = JSON.parse(line);
      if (value.error) throw errorFrom(value.error);
      if (value.end) return value;
      use(value);
    }
  }
}

// getItems returns a page of a queue's items as {rows, next}.
export async function getItems(route, signal) {
  const rows = [];
  const response = await call('GET', route, { signal });
  const end = await readStream(response, (item) => rows.push(item));
  return { rows, next: end.next };
}

// runCommand posts a selection, calls report with its progress, and returns its result.
export async function runCommand(route, selection, signal, report) {
  const response = await call('POST', `${route}?progress=true`, { body: selection, signal });
  let result;
  await readStream(response, (progress) => {
    result = progress;
    report(progress);
  });
  return result;
}

export async function signIn(proof) {
  const response = await send('POST', 'session', { body: proof });
  const { session } = await response.json();
  localStorage.setItem(sessionKey, session);
}

// signOut leaves a reason for the sign-in page to show.
export async function signOut(reason = '') {
  localStorage.removeItem(sessionKey);
  await send('DELETE', 'session');
  history.replaceState({ reason }, '');
  location.reload();
}

// takeLink returns the pass of a sign-in link, and takes it out of the address bar.
export function takeLink() {
  const link = location.hash.match(/^#signin=(.*)/)?.[1];
  if (link) history.replaceState(null, '', location.pathname);
  return link;
}
