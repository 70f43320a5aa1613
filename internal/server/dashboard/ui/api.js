// Calls to the daemon, and the session that they carry. The session is in
// localStorage, which, unlike a cookie, no other port or site can use.

const sessionKey = `bulkhub session ${location.pathname}`;
const readPatience = 60_000;
const maxStreamBytes = 16 << 20;

// The daemon's clock less the browser's, to about a second.
let skew = 0;

// now is the time by the daemon's clock, which stamps every item.
export const now = () => Date.now() + skew;

// path`queues/${id}` escapes what is put in.
export const path = (texts, ...values) => String.raw(texts, ...values.map(encodeURIComponent));

async function send(method, url, body, headers) {
  const signal = method === 'GET' ? AbortSignal.timeout(readPatience) : null;
  const response = await fetch(url, { method, headers, signal, body: body && JSON.stringify(body), cache: 'no-store' }).catch(() => {
    throw new Error('hubd does not answer');
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  throw Object.assign(new Error(refusal.message ?? `the reply was HTTP ${response.status}`), { code: refusal.code });
}

async function call(method, route, body) {
  try {
    const response = await send(method, `../api/${route}`, body, { Authorization: `Bearer ${localStorage.getItem(sessionKey)}` });
    const off = Date.parse(response.headers.get('Date')) + 500 - Date.now();
    skew = Math.abs(off) > 3000 ? off : 0;
    return response;
  } catch (error) {
    if (error.code === 'unauthorized') await signOut('your session has ended; sign in again');
    throw error;
  }
}

export const get = async (route) => (await call('GET', route)).json();

export const post = async (route, body) => (await call('POST', route, body)).json();

// ready is false only if the daemon itself says so.
export const ready = () => send('GET', '../readyz').then(() => true, (error) => error.code !== 'unavailable');

// stream reads a value a line. It gives up, with cut set, before huge items would stall the page.
export async function stream(route) {
  const reader = (await call('GET', route)).body.pipeThrough(new TextDecoderStream()).getReader();
  let text = '';
  for (let part; text.length < maxStreamBytes && !(part = await reader.read()).done;) text += part.value;
  await reader.cancel();
  const values = text.split('\n').slice(0, -1).map((line) => JSON.parse(line));
  const end = values.at(-1)?.end ? values.pop() : null;
  if (end?.error) throw new Error(end.error.message);
  return { values, cut: !end };
}

export async function signIn(proof) {
  const { session } = await (await send('POST', 'session', proof)).json();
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
