// Builds and updates elements. A string only ever becomes a text node.

const svgTags = new Set(['svg', 'path', 'line']);
const handlers = ['onclick', 'onsubmit', 'oninput', 'onchange'];

// Control and format characters can hide text or reverse it. Tabs and line ends are
// left out of this set, and so are the joiners that emoji and some scripts need.
const invisible = /(?![\t\n\u200c\u200d]|\r\n)[\p{Cc}\p{Cf}\u2028\u2029]/gu;

function spellOut(character) {
  const code = character.codePointAt(0).toString(16).toUpperCase();
  return `‹U+${code.padStart(4, '0')}›`;
}

// toNodes flattens children, and leaves out those that are null, false or empty.
function toNodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== '')
    .map((child) => (child instanceof Node ? child : new Text(String(child).replace(invisible, spellOut))));
}

// h('a.class', {attributes}, ...children) makes an element. The attributes are optional.
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split('.');
  const element = svgTags.has(tag)
    ? document.createElementNS('http://www.w3.org/2000/svg', tag)
    : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (handlers.includes(name)) {
      element[name] = value || null;
    } else if (value != null && value !== false) {
      element.setAttribute(name, value);
    }
  }
  for (const node of toNodes(rest)) element.append(node);
  return element;
}

// identity says which old node a new one stands for. Among those with the same identity, order decides.
const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? node.classList?.[0] ?? ''}`;

// patch gives parent these children. It keeps the nodes that it can, so that focus, typed or
// selected text, scroll positions and a click in progress outlast an update.
export function patch(parent, ...children) {
  const unused = new Map();
  for (const node of parent.childNodes) {
    const key = identity(node);
    if (!unused.has(key)) unused.set(key, []);
    unused.get(key).push(node);
  }
  const wanted = toNodes(children).map((fresh) => {
    const old = unused.get(identity(fresh))?.shift();
    if (old) update(old, fresh);
    return old ?? fresh;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) {
      next = node.nextSibling;
    } else {
      parent.insertBefore(node, next);
    }
  }
}

function update(node, fresh) {
  if (node instanceof Text) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  // A field keeps what the user has typed until the page gives it another value.
  const value = fresh.getAttribute('value');
  const valueChanged = value !== node.getAttribute('value');
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const attribute of fresh.attributes) {
    if (node.getAttribute(attribute.name) !== attribute.value) node.setAttribute(attribute.name, attribute.value);
  }
  for (const name of handlers) node[name] = fresh[name];
  patch(node, [...fresh.childNodes]);
  if (valueChanged && node.value !== value) node.value = value;
}

// rememberFocus returns a function that puts focus back if it has been lost since. If the
// element has gone, focus goes to the nearest list or page that held it.
export function rememberFocus() {
  const candidates = [];
  let element = document.activeElement;
  while (element && element !== document.body) {
    candidates.push(element);
    element = element.parentElement?.closest('[tabindex]');
  }
  return () => {
    if (document.activeElement !== document.body) return;
    candidates.find((candidate) => candidate.isConnected)?.focus({ preventScroll: true });
  };
}

// prose shows one of the daemon's messages as a sentence, with its `commands` as code.
export function prose(message) {
  const capitalized = message.replace(/^(?!hub)[a-z](?=[a-z]* )/, (first) => first.toUpperCase());
  const sentence = capitalized.replace(/[^.?:^]$/, '$&.');
  return sentence.split('`').map((part, i) => (i % 2 ? h('code', part) : part));
}
