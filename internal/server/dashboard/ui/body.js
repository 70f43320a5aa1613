// Makes a stored body readable: it undoes gzip, indents JSON and takes forms apart.

import { adjust, parameter } from './address.js';
import { h } from './dom.js';
import { bytes, clip } from './format.js';
import { code, facts } from './widgets.js';

// The most bytes of a body that a row, and an open row, ask for.
export const previewBytes = 1000;
export const shownBytes = 100_000;

const maxIndent = 20;

// gunzip returns about limit bytes at most, and as many as it can of a stream that was cut.
async function gunzip(packed, limit) {
  const reader = new Blob([packed]).stream().pipeThrough(new DecompressionStream('gzip')).getReader();
  const parts = [];
  let size = 0;
  while (size <= limit) {
    const part = await reader.read().catch(() => ({ done: true }));
    if (part.done) break;
    parts.push(part.value);
    size += part.value.length;
  }
  reader.cancel().catch(() => {}); // A stream that was cut has failed already.
  return new Uint8Array(await new Blob(parts).arrayBuffer());
}

// asText returns null if the bytes are not UTF-8. The last character may be incomplete.
function asText(data) {
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(data, { stream: true });
  } catch {
    return null;
  }
}

// decode adds to an item or a record its body as `text`, which is null if that is binary, and whether that is `cut`.
export async function decode(item, limit) {
  const cut = item.size > limit;
  if (!item.body_base64) return { ...item, text: item.body ?? '', cut };
  const stored = Uint8Array.from(atob(item.body_base64), (character) => character.charCodeAt(0));
  const gzipped = stored[0] === 0x1f && stored[1] === 0x8b;
  const plain = gzipped ? await gunzip(stored, limit) : [];
  if (plain.length === 0) return { ...item, text: null, cut };
  return { ...item, text: asText(plain.subarray(0, limit)), gzipped, cut: cut || plain.length > limit };
}

function isJSON(text) {
  try {
    return typeof JSON.parse(text) === 'object';
  } catch {
    return false;
  }
}

// indent works on the text, because parsing would round large numbers and drop repeated names.
function indent(json) {
  let depth = 0;
  const newLine = () => `\n${'  '.repeat(Math.min(depth, maxIndent))}`;
  return json.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    switch (token) {
      case '{':
      case '[':
        depth += 1;
        return token + newLine();
      case '}':
      case ']':
        depth -= 1;
        return newLine() + token;
      case ',':
        return token + newLine();
      case ':':
        return ': ';
      default:
        return token.trim();
    }
  });
}

// readable indents JSON, also where there is one value a line, as in a _bulk action.
function readable(text) {
  if (isJSON(text)) return indent(text);
  const lines = text.trimEnd().split('\n');
  return lines.every(isJSON) ? lines.map(indent).join('\n') : text;
}

// isForm also looks at the text, since curl calls every body a form unless it is told otherwise.
function isForm({ headers, text }) {
  const type = headers?.['Content-Type']?.[0] ?? '';
  return type.toLowerCase().startsWith('application/x-www-form-urlencoded') && /^[^\s={]+=\S*$/.test(text);
}

const fieldsOf = (encoded) => [...new URLSearchParams(encoded)];

function fieldList(encoded) {
  return facts(fieldsOf(encoded).map(([name, value]) => [name, h('code.quote', readable(value))]));
}

const onOneLine = (encoded) => fieldsOf(encoded).map(([name, value]) => `${name}=${value}`).join('  ');

function summary(item) {
  if (item.text === null) return item.gzipped ? '(gzip, not text)' : '(not text)';
  if (item.text === '') return item.method ? `${item.method} ${onOneLine(item.query ?? '')}` : '(empty)';
  return isForm(item) ? onOneLine(item.text) : item.text;
}

// preview is the start of a decoded body, for a row.
export const preview = (item) => h('code.preview', clip(summary(item), 300));

const section = (title, content, action) => content && h('div.part',
  h('div.heading', h('h3', title), action), content);

function bodyPart(item) {
  const stored = item.body_base64 ?? item.body;
  if (!stored) return h('p.muted', 'It has no body.');
  const block = (text) => h('pre', { tabindex: 0 }, text);
  const storedTitle = item.body_base64 ? 'Body, as Base64' : 'Body';
  const indented = item.text === null ? stored : readable(item.text);
  if (indented === stored && !isForm(item)) return section(storedTitle, block(stored));
  const raw = parameter('raw');
  const toggle = h('button.quiet', { type: 'button', onclick: () => adjust({ raw: raw ? '' : 'true' }) },
    raw ? 'Show decoded' : 'Show as stored');
  const decoded = isForm(item) ? fieldList(item.text) : block(indented);
  const decodedTitle = item.gzipped ? 'Body, after gunzip' : 'Body';
  return section(raw ? storedTitle : decodedTitle, raw ? block(stored) : decoded, toggle);
}

// contents shows a decoded item or record in full: its body and, if it is a request, its query and headers.
export function contents(item) {
  const headers = Object.entries(item.headers ?? {})
    .flatMap(([name, values]) => values.map((value) => [name, code(value)]));
  const stored = item.size ? `, which is stored as ${bytes(item.size)}` : '';
  return [
    bodyPart(item),
    item.cut && h('p.muted', `This is only the start of the body${stored}. hubctl prints it all.`),
    section('Query', item.query && fieldList(item.query)),
    section('Headers', facts(headers)),
  ];
}
