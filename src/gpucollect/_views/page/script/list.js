// What the lists share: searching, sorting, and rows that open.

// The order on the screen, and the address that it was for, without its open rows and with them.
const held = { order: new Map(), address: null, whole: null };
const textOf = (...parts) => parts.flat(Infinity).filter(Boolean).join("\n").toLowerCase();

class Search {
  constructor(typed) {
    this.phrase = typed.trim().toLowerCase();
    this.words = this.phrase.split(/\s+/).filter(Boolean);
    const escaped = this.words.map((word) => word.replace(/[^\w]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`));
    this.pattern = new RegExp(`(${escaped.join("|")})`, "iu");
  }

  // Every word is in one of the texts. With no words, everything fits.
  fits(...texts) {
    return this.words.every((word) => texts.some((text) => text.includes(word)));
  }

  // As `fits`, and `own` has a part in it, so that it must not stay hidden in a closed row.
  finds(own, ...around) {
    return this.words.some((word) => own.includes(word)) && this.fits(own, ...around);
  }

  // The phrase is one of the text's lines, such as a whole name.
  names(text) {
    return this.phrase !== "" && `\n${text}\n`.includes(`\n${this.phrase}\n`);
  }

  marked(text) {
    if (!this.phrase || !text) return text;
    return h("span", text.split(this.pattern).map((part, i) => (i % 2 ? h("mark", part) : part)));
  }
}

// `sort=used` ascends and `sort=-used` descends.
function sortOf(columns, byDefault) {
  const find = (text) => columns.find((column) => column.value && column.id === text.replace(/^-/, ""));
  const text = find(chosen("sort")) ? chosen("sort") : byDefault;
  return { text, column: find(text), isDescending: text.startsWith("-") };
}

const firstSort = (column) => (column.isText ? column.id : `-${column.id}`);

// A `rank` puts exact names first. Unknown figures come last, whichever the direction.
function sorted(items, { column, isDescending }) {
  const compare = column.isText ? byName : (a, b) => a - b;
  const rows = items.map((item) => ({ item, value: column.value(item) ?? null }));
  rows.sort(
    (a, b) =>
      (b.item.rank ?? 0) - (a.item.rank ?? 0) ||
      (a.value === null) - (b.value === null) ||
      (a.value !== null && (isDescending ? -1 : 1) * compare(a.value, b.value)) ||
      byName(a.item.key, b.item.key),
  );
  return rows.map((row) => row.item);
}

function isReading() {
  const isPointing = matchMedia("(hover: hover)").matches && document.querySelector("main tbody:hover");
  return Boolean(scrollY > 0 || selectedRange() || isPointing || document.querySelector("main tbody:focus-within"));
}

// Rows do not trade places under a reader. A new one goes after the row that it would follow.
function steadied(fresh) {
  const now = addressWith({ open: "", shut: "", rows: "" });
  let items = fresh;
  const hasOnlyOpened = held.whole !== String(address);
  if (held.address === now && (isReading() || hasOnlyOpened)) {
    let place = -1;
    const places = new Map(fresh.map((item) => [item, (place = held.order.get(item.key) ?? place + 1e-6)]));
    items = fresh.toSorted((a, b) => places.get(a) - places.get(b));
  }
  Object.assign(held, { address: now, whole: String(address) });
  held.order = new Map(items.map((item, place) => [item.key, place]));
  return [items, items.some((item, place) => item !== fresh[place])];
}

function heading(column, sort) {
  const isSorted = column === sort.column;
  const next = !isSorted ? firstSort(column) : sort.isDescending ? column.id : `-${column.id}`;
  const order = isSorted && (sort.isDescending ? "descending" : "ascending");
  const text = [h("span", column.name), column.under && h("small", column.under)];
  const button = h("button", { "data-sort": next, title: column.meaning }, text);
  return h(`th.${column.id}`, { scope: "col", "aria-sort": order }, button);
}

// `cells` are by column. A row that has none is a line of text across the table.
function row(selector, key, columns, name, cells) {
  if (!cells) return h(`tr.wide.${selector}`, { key }, h("td", { colspan: columns.length }, name));
  const span = columns.findIndex(({ id }) => id in cells); // The name takes the room that is left.
  const own = columns.slice(span).map(({ id }) => h(`td.${id}`, cells[id]));
  return h(`tr.${selector}`, { key }, h("th", { scope: "row", colspan: span }, name), own);
}

function opener(key, byDefault, text) {
  const state = { "data-row": key, "data-list": byDefault ? "shut" : "open", "aria-expanded": `${isOpen(key, byDefault)}` };
  return h("button.opener", state, text);
}

function choice(name, label, options, value = chosen(name)) {
  const all = options.some(([own]) => own === value) ? options : [...options, [value, value]];
  const attributes = { key: name, name, value, "aria-label": label };
  const kind = value === options[0][0] ? "select" : "select.active";
  return h(kind, attributes, all.map(([own, text]) => h("option", { key: own, value: own }, text)));
}

// `rowsOf` gives one item's rows, and `most` is how many items to show before the reader asks.
function list({ id, columns, items, byDefault, most = 100, filters, count, none, rowsOf }) {
  const sort = sortOf(columns, byDefault);
  const [ordered, hasDrifted] = steadied(sorted(items, sort));
  const shown = ordered.slice(0, Math.max(Number(chosen("rows")) || 0, most));
  const left = items.length - shown.length;
  const sorts = columns.map((column) => [column === sort.column ? sort.text : firstSort(column), `Sort by ${column.name.toLowerCase()}`]);
  const head = columns.map((column) => heading(column, sort));
  patch(byId("filters"), filters, h("span.narrow", choice("sort", "Sort", sorts, sort.text)));
  patch(byId("count"), count);
  byId("resort").hidden = !hasDrifted;
  return [
    h(`table.${id}`, { key: id }, h("thead", h("tr", head)), shown.map((item) => h("tbody", { key: item.key }, rowsOf(item)))),
    !items.length && h("p.none", none),
    left > 0 && h("p.more", `${number(shown.length)} of ${number(items.length)} shown `, h("button.plain", { "data-rows": shown.length + most }, `Show ${number(Math.min(left, most))} more`)),
  ];
}
