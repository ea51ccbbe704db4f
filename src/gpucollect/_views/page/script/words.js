// Figures as people read them, each with its explanation where it stands.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const METHODS = {
  measured: "Measured: reported for this very tenant.",
  exclusive: "Exclusive: the figure of a card or slice that this tenant has to itself.",
  proportional: "Proportional: an estimate. The card's figure is split among its tenants by what is allocated to each.",
  fallback: "Fallback: there is no reading, so this 0 does not mean that the tenant is idle.",
};
const byName = new Intl.Collator("en", { numeric: true }).compare;
const numbers = [0, 1, 2].map((most) => new Intl.NumberFormat("en", { maximumFractionDigits: most }));
const number = (value, decimals = 0) => numbers[decimals].format(value);
const plural = (count, word) => `${number(count)} ${word}${count === 1 ? "" : "s"}`;
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const sentence = (text) => capital(text) + (/[.?]$/.test(text) ? "" : ".");
const distinct = (values) => [...new Set(values.filter(Boolean))];
const ratioOf = (part, whole) => (part === null || !whole ? null : part / whole);
const timeOfDay = (seconds) => new Date(1000 * seconds).toLocaleTimeString();

function size(bytes) {
  if (bytes === 0) return "0";
  const power = Math.min(Math.floor(Math.log2(bytes) / 10), UNITS.length - 1);
  const amount = bytes / 1024 ** power;
  return `${number(amount, amount >= 100 ? 0 : power > 3 && amount < 10 ? 2 : 1)} ${UNITS[power]}`;
}

// What is not 0 never reads as 0, which would mean idle or free.
const percent = (ratio) => (ratio > 0 && ratio < 0.005 ? "<1%" : `${Math.round(100 * ratio)}%`);
const decimal = (value) => (value > 0 && value < 0.005 ? "<0.01" : number(value, value < 100 ? 2 : 0));

function duration(seconds) {
  const units = [["d", 86400], ["h", 3600], ["min", 60]];
  const [unit, length] = units.find(([, length]) => seconds >= 2 * length) ?? ["s", 1];
  return `${Math.floor(seconds / length)} ${unit}`;
}

// A click or a tap shows `meaning`, since a phone has no pointer to hover with.
const term = (text, meaning, kind = "") => h(`button.term.${kind}`, { title: meaning }, text);
const tag = (text, kind = "") => h(`span.tag.${kind}`, text);
const note = (...parts) => h("span.note", parts.flat().filter(Boolean).map((part, i) => [i > 0 && " · ", part]));

function because(reasons) {
  const all = distinct(reasons);
  const more = all.length > 3 ? [`and ${plural(all.length - 3, "other reason")}`] : [];
  return [...all.slice(0, 3), ...more].map(sentence).join(" ") || "No source gives it.";
}

function figure(value, show, ...reasons) {
  return value === null ? term("unknown", `Unknown. ${because(reasons)}`, "unknown") : show(value);
}

// `lack` words what is missing from the sum, and `reasons` gives why.
function total({ value, missing }, show, lack, reasons, isMean = false) {
  if (value !== null && !missing) return show(value);
  if (value === null) return figure(null, show, ...reasons());
  const meaning = isMean ? "~ marks a mean that leaves out" : "≥ means at least: this sum lacks";
  return term(`${isMean ? "~" : "≥"} ${show(value)}`, `${meaning} ${lack(missing)}. ${because(reasons())}`);
}

// A tenant's figure above its method. `scope` says what a percentage is of.
function withMethod(value, method, working, scope) {
  if (!METHODS[method]) return value;
  const meaning = [value.attributes?.title, METHODS[method], working && `Here: ${working}.`, scope?.meaning];
  const under = h(`small.${method}`, scope && h("span", scope.words), h("span", method));
  return term([h("span.value", value.children ?? value), under], meaning.filter(Boolean).join(" "), "stacked");
}

// The hatching says that what is left may not be free.
function bar(capacity, allocated, used, isUnsure = used === null || allocated === null) {
  const fill = (kind, bytes) => h(`i.${kind}`, { style: `width: ${100 * Math.min(ratioOf(bytes, capacity) ?? 0, 1)}%` });
  return h(isUnsure ? "div.bar.unsure" : "div.bar", fill("allocated", allocated), fill("used", used));
}

const totalBar = ({ capacity, requested, used }) => bar(capacity.value, requested.value, used.value, requested.missing + used.missing > 0);
