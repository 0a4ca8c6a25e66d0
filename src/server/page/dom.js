// Every element is made here, and strings only ever become text.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) node.append(child ?? "");
  return node;
}

export const element = (name, attributes = {}, ...children) => fill(document.createElement(name), attributes, children);
export const shape = (name, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);
export const byId = (id) => document.getElementById(id);

// Leaves alone the children that are already right, so that selections, focus and screen readers are not disturbed.
export function update(parent, children) {
  children.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

// A browser may forbid storage; then the value lasts until the page is left.
export function remembered(storage, name) {
  let value = null;
  try {
    value = window[storage].getItem(name);
  } catch {}
  return {
    get: () => value,
    set(next) {
      value = next;
      try {
        window[storage].setItem(name, next);
      } catch {}
    },
  };
}
