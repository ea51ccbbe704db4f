// Views describe the page as plain objects, and `patch` changes only what differs, so a refresh
// keeps the focus and the selection. Text reaches the page only as text nodes, never as markup.

const byId = (id) => document.getElementById(id);
const isShown = (child) => child || child === 0;

// As in h("a.quiet", { href }, "text"). A `key` tells a child from its siblings when they move.
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const hasAttributes = children[0]?.constructor === Object && !children[0].tag;
  const { key, ...attributes } = hasAttributes ? children.shift() : {};
  if (classes.length) attributes.class = classes.join(" ").trim();
  return { tag, key, attributes, children };
}

function patch(parent, ...children) {
  const counts = {};
  const wanted = new Map();
  for (const child of children.flat(Infinity).filter(isShown)) {
    const tag = child.tag ?? "#text";
    wanted.set(child.key === undefined ? `${tag} ${(counts[tag] = (counts[tag] ?? 0) + 1)}` : `=${child.key}`, child);
  }
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    if (wanted.has(node.identity)) kept.set(node.identity, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [identity, child] of wanted) {
    const node = kept.get(identity) ?? Object.assign(create(child), { identity });
    if (child.tag) updateElement(node, child);
    else updateText(node, String(child));
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

const create = ({ tag }) => (tag ? document.createElement(tag) : document.createTextNode(""));

function updateElement(element, { attributes, children }) {
  const before = element.given ?? {};
  element.given = attributes;
  if (element.isKept) element.isKept = element.toggleAttribute("data-kept", false);
  for (const name of Object.keys({ ...before, ...attributes })) {
    const value = attributes[name];
    if (value === before[name]) continue;
    if (name === "style") element.style.cssText = value ?? ""; // The policy forbids the attribute.
    else if (value === undefined || value === null || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
  patch(element, children);
  if (element.localName === "select" && element.value !== attributes.value) element.value = attributes.value;
}

// Asking for the selection makes the browser lay the page out, so a redraw asks only once.
let selected = null;

function selectedRange() {
  const selection = getSelection();
  return selection.isCollapsed ? null : selection.getRangeAt(0);
}

// New text would end a selection, so selected text waits, and is marked as out of date meanwhile.
function updateText(node, text) {
  if (node.data === text) return;
  const parent = node.parentElement;
  if (parent && selected?.intersectsNode(node)) parent.isKept = parent.toggleAttribute("data-kept", true);
  else node.data = text;
}

// Whatever `change` adds or removes above, the rows in view stay where they are on the screen.
function keepingPlace(change) {
  const edge = byId("top").offsetHeight;
  const topOf = (row) => row.getBoundingClientRect().top;
  const rows = scrollY > 0 ? [...document.querySelectorAll("main tbody tr")] : [];
  const first = rows.findIndex((row) => topOf(row) >= edge);
  const anchors = rows.slice(Math.max(first, 0), first + 30).map((row) => [row, topOf(row)]);
  selected = selectedRange();
  change();
  document.documentElement.style.setProperty("--top", `${byId("top").offsetHeight}px`);
  const [row, top] = anchors.find(([row]) => row.isConnected) ?? [];
  if (row && Math.abs(topOf(row) - top) >= 1) scrollBy(0, topOf(row) - top);
}
