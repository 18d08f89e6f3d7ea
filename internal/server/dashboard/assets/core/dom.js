// Describes elements, and changes the document to match. A string only ever becomes a text
// node or an attribute's value, and an element that stays keeps its focus and scroll.

const SVG = 'http://www.w3.org/2000/svg';

class Description {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

/** h('a.button', {href}, 'Text') describes an element. The props may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const { class: more, ...props } = children[0]?.constructor === Object ? children.shift() : {};
  return new Description(tag, { ...props, class: [...classes, more].filter(Boolean).join(' ') }, children);
}

const drawn = new WeakMap();

/** Makes a parent hold just these: descriptions, strings, numbers, nodes, and lists of them. */
export function render(parent, ...children) {
  const spare = new Map([...parent.childNodes].map((node) => [drawn.get(node)?.key ?? node, node]));
  const nodes = keyed(children, '').map(([key, child]) => {
    const node = child instanceof Node ? child : update(spare.get(key) ?? create(child, parent), key, child);
    spare.delete(key);
    return node;
  });
  const wanted = new Set(nodes);
  [...parent.childNodes].filter((node) => !wanted.has(node)).forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

// A child without a key is known by its place, which the empty ones before it keep too.
function keyed(children, path) {
  return children.flatMap((child, i) => {
    if (Array.isArray(child)) return keyed(child, `${path}${i}.`);
    if (child == null || child === false || child === '') return [];
    return [[child instanceof Node ? child : `${path}${child.tag ?? ''}:${child.props?.key ?? i}`, child]];
  });
}

function create(child, parent) {
  if (!(child instanceof Description)) return new Text();
  return child.tag === 'svg' || parent.namespaceURI === SVG ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

function update(node, key, child) {
  if (child instanceof Description) {
    const before = drawn.get(node)?.props ?? {};
    for (const name of Object.keys({ ...before, ...child.props })) {
      if (before[name] !== child.props[name]) setProp(node, name, child.props[name]);
    }
    render(node, ...child.children);
  } else if (node.data !== String(child)) {
    node.data = child;
  }
  drawn.set(node, { key, props: child.props });
  return node;
}

function setProp(node, name, value) {
  if (name === 'key') return;
  if (name.startsWith('on') || name === 'value') node[name] = value;
  else if (name === 'style') node.style.cssText = value ?? ''; // the page's policy forbids the attribute
  else if (value == null || value === false || value === '') node.removeAttribute(name);
  else node.setAttribute(name, value === true ? '' : value);
}
