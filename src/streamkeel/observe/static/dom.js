// Changing the page. Only what differs is touched, so a selection, a tooltip or the focus survives an update.
// Text goes in through textContent alone, and the page's security policy enforces that.

export const $ = (selector, root = document) => root.querySelector(selector);

export function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Writes each text into the node of that class.
export function fill(root, texts) {
  for (const [name, text] of Object.entries(texts)) write($(`.${name}`, root), text);
}

export function badge(root, tone, text) {
  const node = $(".badge", root);
  node.className = `badge ${tone}`;
  write(node, text);
}

export function copyOf(template) {
  return $(template).content.firstElementChild.cloneNode(true);
}

// Gives `parent` one copy of the template for each item, and draws the item in it.
export function repeat(parent, template, items, draw) {
  while (parent.children.length > items.length) parent.lastElementChild.remove();
  while (parent.children.length < items.length) parent.append(copyOf(template));
  items.forEach((item, index) => draw(parent.children[index], item));
}

// Makes `nodes` the children of `parent`, and moves as few as it can.
export function arrange(parent, nodes) {
  for (const child of [...parent.children]) {
    if (!nodes.includes(child)) child.remove();
  }
  nodes.forEach((node, index) => {
    const present = parent.children[index] ?? null;
    if (present !== node) parent.insertBefore(node, present);
  });
}
