"use strict";
// Draws ui/overview.json. Text reaches the page only as text nodes, never as markup.

const REFRESH_MS = 5000;
const TIMEOUT_MS = 30000;
const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const COLUMNS = [
  ["Node", (node) => node.name],
  ["Cards", (node) => node.totals.cards],
  ["Memory", ({ totals }) => share(totals.used.value, totals.capacity.value)],
  ["Capacity", (node) => node.totals.capacity.value],
  ["Requested", (node) => node.totals.requested.value],
  ["Used", (node) => node.totals.used.value],
  ["Utilization", (node) => node.totals.utilization.value],
];
// A proxy may serve us at /prefix as well as at /prefix/.
const base = location.origin + location.pathname.replace(/\/?$/, "/");
const byName = new Intl.Collator("en", { numeric: true }).compare;
const byId = (id) => document.getElementById(id);
const table = document.querySelector("table");
const state = { overview: null, column: 0, descending: false, toggled: new Map() };
// A node's rows are built again only when they would differ.
let drawn = new Map();

function make(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  element.append(...children.flat(2).filter((child) => child || child === 0));
  return element;
}

const share = (part, whole) => (part === null || !whole ? null : part / whole);
const unknown = () => make("span", "unknown", "unknown");
const tag = (text, kind = text) => make("span", `tag ${kind}`, text);
const plural = (count, word) => `${count} ${word}${count === 1 ? "" : "s"}`;

function size(bytes) {
  if (bytes === null) return unknown();
  if (bytes === 0) return "0";
  const power = Math.min(Math.floor(Math.log2(bytes) / 10), UNITS.length - 1);
  return `${Number((bytes / 1024 ** power).toFixed(power > 3 ? 2 : 1))} ${UNITS[power]}`;
}

function percent(ratio) {
  if (ratio === null) return unknown();
  return ratio > 0 && ratio < 0.005 ? "<1%" : `${Math.round(100 * ratio)}%`;
}

function total({ value, missing }, show = size) {
  if (value === null || !missing) return show(value);
  const partial = make("span", "", show === size ? "≥ " : "~ ", show(value));
  partial.title = `Unknown for ${plural(missing, "card")}`;
  return partial;
}

function bar(capacity, requested, used) {
  const fills = Object.entries({ requested, used }).map(([kind, bytes]) => {
    const fill = make("i", kind);
    fill.style.width = `${100 * Math.min(share(bytes, capacity) ?? 0, 1)}%`;
    return fill;
  });
  return make("div", used === null ? "bar unsure" : "bar", fills);
}

function figure(name, classes, value, note) {
  return make("div", "", make("dt", classes, name), make("dd", "", value, make("small", "", note)));
}

function drawSummary({ totals, nodes }) {
  const { capacity, requested, used, utilization } = totals;
  const gap = (sum) => sum.missing > 0 && `unknown for ${plural(sum.missing, "card")}`;
  const note = (sum) =>
    gap(sum) || (!capacity.missing && `${percent(share(sum.value, capacity.value))} of capacity`);
  const memory = [
    figure("Capacity", "key", total(capacity), gap(capacity)),
    figure("Requested", "key requested", total(requested), note(requested)),
    figure("Used", "key used", total(used), note(used)),
  ];
  const whole = bar(capacity.value, requested.value, used.value);
  byId("memory").replaceChildren(make("h2", "", "GPU memory"), make("dl", "figures", memory), whole);
  const cards = [
    figure("Total", "", totals.cards, `on ${plural(nodes.length, "node")}`),
    figure("Utilization", "", total(utilization, percent), gap(utilization) || "mean"),
    figure("In trouble", "", make("span", totals.troubled ? "bad" : "", totals.troubled)),
  ];
  byId("cards").replaceChildren(make("h2", "", "Cards"), make("dl", "figures", cards));
}

function drawProblems({ sources, nodes }) {
  const line = (kind, source, text) => make("p", kind, make("b", "", source), text);
  const lines = sources.flatMap(({ name, state, error, warnings }) => [
    ...(state === "down" ? [line("alert", `${name} is down: `, error)] : []),
    ...warnings.slice(0, 5).map((warning) => line("warning", `${name}: `, warning)),
    ...(warnings.length > 5 ? [line("warning", `${name}: `, `${warnings.length - 5} more`)] : []),
  ]);
  byId("problems").replaceChildren(...lines);
  byId("problems").hidden = !lines.length;
  const idle = sources.filter((source) => source.state === "inactive");
  byId("empty").replaceChildren(
    make("h2", "", lines.length ? "No card could be read" : "No accelerators found"),
    make("p", "", "No source reports a card. These are inactive:"),
    make("ul", "", idle.map(({ name, error }) => make("li", "", make("b", "", name), `: ${error}`))),
  );
  byId("empty").hidden = nodes.length > 0;
}

function row(classes, heading, ...cells) {
  const head = make("th", "", heading);
  head.scope = "row";
  head.colSpan = COLUMNS.length - cells.length;
  return make("tr", classes, head, cells.map((cell) => make("td", "", cell)));
}

function opener(key, isOpen, text) {
  const button = make("button", "", text);
  button.dataset.key = key;
  button.setAttribute("aria-expanded", isOpen);
  return button;
}

function consumerRow(consumer, classes) {
  const withMethod = (value, method) => [method !== "unknown" && tag(method), value];
  return row(
    `${classes} consumer`,
    [
      consumer.name,
      consumer.holds === false && tag("not allocated", "doubt"),
      Object.entries(consumer.labels).map(([key, value]) => tag(`${key}=${value}`, "label")),
    ],
    consumer.holds === false ? "–" : size(consumer.requested),
    withMethod(size(consumer.used), consumer.memory_method),
    withMethod(percent(consumer.utilization), consumer.utilization_method),
  );
}

function detailRows({ partitions, consumers, unattributed, holders, doubt }) {
  const rows = partitions.flatMap((part) => [
    row(
      "detail partition",
      [`${part.profile ?? "Partition"} `, make("span", "note", part.id)],
      size(part.memory_total_bytes),
      "",
      size(part.memory_used_bytes),
      percent(part.utilization_ratio),
    ),
    ...consumers.filter((c) => c.partition === part.id).map((c) => consumerRow(c, "detail inner")),
  ]);
  const outside = consumers.filter((c) => !partitions.some((part) => part.id === c.partition));
  rows.push(...outside.map((consumer) => consumerRow(consumer, "detail")));
  const aside = (text, ...cells) => row("detail", make("span", "note", text), ...cells);
  if (unattributed) rows.push(aside("Used by no known tenant", size(unattributed), ""));
  if (doubt) rows.push(aside(`Its holders are not known: ${doubt}`));
  else if (!consumers.length) rows.push(aside(holders === 0 ? "Nobody holds it" : "No known consumer"));
  return rows;
}

function cardRows(node, card, word) {
  const key = JSON.stringify([node.name, card.id]);
  const isOpen = state.toggled.get(key) ?? (word !== "" || state.overview.nodes.length === 1);
  const facts = [
    card.id,
    card.temperature !== null && `${Math.round(card.temperature)} °C`,
    card.power !== null && `${Math.round(card.power)} W`,
  ];
  const title = [card.index, card.model ?? card.vendor].filter((part) => part !== null).join(" · ");
  const heading = [
    opener(key, isOpen, title),
    card.consumers.length > 0 && tag(plural(card.consumers.length, "consumer"), "count"),
    make("span", "note", facts.filter(Boolean).join(" · ")),
    card.trouble && make("span", "note bad", card.trouble),
  ];
  const memory = [card.capacity, card.requested, card.used];
  const own = row("card", heading, bar(...memory), ...memory.map(size), percent(card.utilization));
  return [own, ...(isOpen ? detailRows(card) : [])];
}

function nodeBody(node, cards, isOpen, word) {
  const { totals } = node;
  const memory = [totals.capacity, totals.requested, totals.used];
  const own = row(
    "node",
    [
      opener(JSON.stringify([node.name]), isOpen, node.name),
      totals.troubled > 0 && tag(`${totals.troubled} in trouble`, "bad"),
    ],
    totals.cards,
    bar(...memory.map((sum) => sum.value)),
    ...memory.map((sum) => total(sum)),
    total(totals.utilization, percent),
  );
  return make("tbody", "", own, isOpen && cards.map((card) => cardRows(node, card, word)));
}

function sorted(nodes) {
  const [, value] = COLUMNS[state.column];
  const compare = state.column === 0 ? byName : (a, b) => a - b;
  const direction = state.descending ? -1 : 1;
  const known = nodes.filter((node) => value(node) !== null);
  known.sort((a, b) => direction * compare(value(a), value(b)) || byName(a.name, b.name));
  return [...known, ...nodes.filter((node) => value(node) === null)];
}

function matches(node, word) {
  const has = (text) => text?.toLowerCase().includes(word);
  const fits = (card) => has(card.id) || has(card.model) || card.consumers.some((c) => has(c.name));
  return has(node.name) ? node.cards : node.cards.filter(fits);
}

function drawNodes() {
  const word = byId("filter").value.trim().toLowerCase();
  const focused = document.activeElement?.dataset.key;
  const found = sorted(state.overview.nodes)
    .map((node) => [node, matches(node, word)])
    .filter(([, cards]) => cards.length);
  const opensAll = found.length <= (word ? 10 : 1);
  const bodies = new Map();
  for (const [node, cards] of found) {
    const isOpen = state.toggled.get(JSON.stringify([node.name])) ?? opensAll;
    const look = JSON.stringify([node.totals, isOpen && [cards, word, [...state.toggled]]]);
    const old = drawn.get(node.name);
    bodies.set(node.name, old?.look === look ? old : { look, body: nodeBody(node, cards, isOpen, word) });
  }
  for (const [name, old] of drawn) if (bodies.get(name) !== old) old.body.remove();
  let previous = table.tHead;
  for (const { body } of bodies.values()) {
    if (previous.nextSibling !== body) previous.after(body);
    previous = body;
  }
  drawn = bodies;
  byId("no-match").hidden = found.length > 0;
  if (focused) table.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  [...table.tHead.rows[0].cells].forEach((cell, column) => {
    const order = state.descending ? "descending" : "ascending";
    if (column === state.column) cell.setAttribute("aria-sort", order);
    else cell.removeAttribute("aria-sort");
  });
}

async function load() {
  const reply = await fetch(`${base}ui/overview.json`, {
    cache: "no-store",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (!reply.ok) throw new Error(`HTTP ${reply.status}`);
  const overview = (state.overview = await reply.json());
  byId("summary").hidden = byId("nodes").hidden = !overview.nodes.length;
  byId("status").textContent = `Updated ${new Date(1000 * overview.time).toLocaleTimeString()}`;
  drawProblems(overview);
  drawSummary(overview);
  drawNodes();
}

async function refresh() {
  const started = performance.now();
  if (!document.hidden || !state.overview) {
    const failure = await load().catch((error) => error);
    const rest = state.overview ? " These figures are old." : "";
    byId("stale").textContent = failure ? `The exporter does not answer: ${failure.message}.${rest}` : "";
    byId("stale").hidden = !failure;
    document.body.classList.toggle("stale", Boolean(failure));
  }
  // A large cluster is asked less often, so that an open page cannot keep its exporter busy.
  setTimeout(refresh, Math.max(REFRESH_MS, 4 * (performance.now() - started)));
}

table.tHead.rows[0].append(
  ...COLUMNS.map(([name], column) => {
    const button = make("button", "", name);
    button.addEventListener("click", () => {
      state.descending = column === state.column ? !state.descending : column > 0;
      state.column = column;
      drawNodes();
    });
    return Object.assign(make("th", "", button), { scope: "col" });
  }),
);
table.addEventListener("click", ({ target }) => {
  const button = target.closest("tr")?.querySelector("[data-key]");
  if (!button || (button !== target && getSelection().toString())) return;
  state.toggled.set(button.dataset.key, button.getAttribute("aria-expanded") !== "true");
  drawNodes();
});
byId("filter").addEventListener("input", drawNodes);
for (const link of document.querySelectorAll("nav a")) link.href = base + link.getAttribute("href");
refresh();
