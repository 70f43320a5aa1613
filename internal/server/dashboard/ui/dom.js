// Builds elements. A string only ever becomes a text node.

const svgTags = new Set(['svg', 'path', 'line']);

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false && child !== '');

// h('a.class', {attributes}, ...children) makes an element. The attributes are optional.
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split('.');
  const element = svgTags.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith('on')) element[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value === true ? '' : value);
  }
  element.append(...present(rest));
  return element;
}

// patch gives parent these children, changing as little as it can, so that
// focus, selected text and a click in progress outlast an update.
export function patch(parent, ...children) {
  const fresh = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const stale = [...parent.childNodes];
  fresh.forEach((node, i) => (i < stale.length ? morph(stale[i], node) : parent.append(node)));
  stale.slice(fresh.length).forEach((node) => node.remove());
}

function morph(node, fresh) {
  if (node.nodeName !== fresh.nodeName || node.dataset?.key !== fresh.dataset?.key) {
    node.replaceWith(fresh);
  } else if (node instanceof Text) {
    if (node.data !== fresh.data) node.data = fresh.data;
  } else {
    for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    node.onclick = fresh.onclick;
    patch(node, [...fresh.childNodes]);
  }
}

// prose shows one of the daemon's messages as a sentence, with its `commands` as code.
export function prose(message) {
  const sentence = message.replace(/^(?!hub)[a-z](?=[a-z]* )/, (first) => first.toUpperCase()).replace(/[^.?:]$/, '$&.');
  return sentence.split('`').map((part, i) => (i % 2 ? h('code', part) : part));
}
