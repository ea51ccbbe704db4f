// The report: who held the cards over a period, with a chart and a download.

const PERIODS = { "24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days", "this-month": "This month", "last-month": "Last month" };
const LEVELS = ["namespace", "workload", "pod", "user", "account", "job", "node", "vendor", "model", "day"];
const HOURS = {
  held: "Share × time: how much was allocated, and for how long.",
  busy: "Utilization × time.",
  idle: "The part of the held time in which use was known to be 0. Light use is not idleness.",
  unknown: "The part of the held time in which use was not known.",
};
const NOBODY = { unheld: ["unheld", "Time in which a card, or a part of it, was allocated to nobody."], unknown: ["holders unknown", "Time in which it was not known who the card was allocated to."] };
const POLL_MS = 200;
const RETRY_MS = 10000;
const RENEW_MS = 60000;
const report = { question: null, answer: null, isWaiting: false, dueAt: 0, pointed: null };
const hours = (value) => (value >= 100 ? number(value) : value >= 10 ? number(value, 1) : decimal(value));
const utc = (seconds, options) => new Date(1000 * seconds).toLocaleString("en-GB", { timeZone: "UTC", ...options });
const DAY = { day: "numeric", month: "short" };
const CLOCK = { hour: "2-digit", minute: "2-digit" };

// The exporter answers within a second or so, if only to say that it is still adding up.
async function fetchReport(onChange) {
  const question = String(new URLSearchParams({ period: chosen("period") || "7d", by: chosen("by") }));
  if (question !== report.question) Object.assign(report, { question, answer: null, dueAt: 0, pointed: null });
  if (Date.now() < report.dueAt) return;
  report.dueAt = Infinity;
  const asked = get(`ui/report.json?${question}`, TIMEOUT_MS).then(({ text }) => JSON.parse(text));
  const answer = await asked.catch((error) => ({ error: error.message }));
  if (question !== report.question) return;
  report.isWaiting = Boolean(answer.working);
  report.dueAt = Date.now() + (answer.working ? POLL_MS : answer.rows?.length ? RENEW_MS : RETRY_MS);
  if (!answer.working) report.answer = answer;
  onChange();
}

function download() {
  const { csv, start, end } = report.answer;
  const [from, to] = [start, end].map((seconds) => new Date(1000 * seconds).toISOString().slice(0, 10));
  const href = URL.createObjectURL(new Blob([csv], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: `gpucollect-${from}-${to}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), RENEW_MS);
}

// The point that is nearest to a part of the chart's width.
function pointAt(part) {
  const { end, points } = report.answer;
  const time = points[0].start + part * (end - points[0].start);
  const distance = (point) => Math.max(point.start - time, time - point.end, 0);
  return points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
}

// Labels at whole minutes, hours or days, a handful at most.
function ticks(start, end) {
  const steps = [60, 600, 3600, 6 * 3600, 86400, 2 * 86400, 7 * 86400];
  const step = steps.find((seconds) => (end - start) / seconds <= 5) ?? steps.at(-1);
  const times = [0, 1, 2, 3, 4].map((count) => step * (Math.ceil(start / step) + count));
  const inside = times.map((time) => [time, (100 * (time - start)) / (end - start)]).filter(([, left]) => left < 95);
  return inside.map(([time, left]) => h("span", { style: `left: ${left}%` }, utc(time, time % 86400 ? CLOCK : DAY)));
}

// It begins with the first point, so that a new history is more than a sliver.
function chart({ end, points }) {
  const { start } = points[0];
  const most = Math.max(...points.map((point) => Math.max(point.held + point.unheld + point.unknown, point.busy)), 1);
  const unit = 10 ** Math.floor(Math.log10(most / 2));
  const top = 2 * unit * Math.ceil(most / 2 / unit - 0.01);
  const across = (seconds) => `${(100 * seconds) / (end - start)}%`;
  const part = (kind, from, cards) => cards > 0 && h(`i.${kind}`, { key: kind, style: `bottom: ${(100 * from) / top}%; height: calc(${(100 * cards) / top}% + 0.5px)` });
  const column = (one) =>
    h(one === report.pointed ? "div.pointed" : "div", { style: `left: ${across(one.start - start)}; width: calc(${across(one.end - one.start)} + 0.5px)` }, [
      part("held", 0, one.held),
      part("unheld", one.held, one.unheld),
      part("unsure", one.held + one.unheld, one.unknown),
      part("busy", 0, one.busy),
    ]);
  const shown = points.includes(report.pointed) ? report.pointed : points.at(-1);
  const key = (kind, name, cards) => h(`span.key.${kind}`, `${name} `, h("b", decimal(cards)));
  const readout = [
    h("span", `Mean cards, ${utc(shown.start, { ...DAY, ...CLOCK })} to ${utc(shown.end, CLOCK).replace("00:00", "24:00")} UTC:`),
    key("held", "held", shown.held),
    key("busy", "busy", shown.busy),
    key("unheld", "unheld", shown.unheld),
    points.some((point) => point.unknown) && key("unsure", "holders unknown", shown.unknown),
  ];
  return h("figure", [
    h("div.scale", [top, top / 2, 0].map((cards) => h("span", decimal(cards)))),
    h("div", { id: "plot", role: "img", "aria-label": "Held, busy and unheld cards over time. The rows by day give the figures." }, points.map(column)),
    h("div.ticks", ticks(start, end)),
    h("figcaption", readout),
  ]);
}

const atLeast = (value, lacking, what) => total({ value, missing: lacking }, hours, () => `${hours(lacking)} card-hours`, () => [what]);
const busyHours = (totals) => atLeast(totals.busy_card_hours, totals.unknown_card_hours, "their use was not known");
const energy = (totals) => atLeast(totals.energy_kwh, totals.unmetered_card_hours, "the cards gave no figure for their energy");

function reportSummary() {
  const { answer } = report;
  const period = choice("period", "Period", Object.entries(PERIODS), chosen("period") || "7d");
  const times = answer?.title && [answer.start, answer.end].map((time) => utc(time, { ...DAY, ...CLOCK }));
  const head = h("div.head", h("h2", answer?.title ?? "Report", times && note(`${times.join(" to ")} UTC`)), period);
  const panel = (...body) => h("section.panel", { id: "report", "aria-busy": report.isWaiting && "true" }, head, body);
  if (!answer) return panel(h("p.none", "Adding up…"));
  if (answer.error) return panel(h("p.none", `There is no report: ${answer.error}.`));
  const problems = answer.problems.map((text) => h("p.notice.doubt", text));
  if (!answer.points.length) return panel(problems, h("p.none", "No card was seen in this period. A new history takes about a minute to begin."));
  const { held, total: totals } = answer;
  const of = (value, whole, name) => whole > 0 && `${percent(value / whole)} of ${name}`;
  const tiles = [
    tile("", "Held", hours(held.tenant), of(held.tenant, totals.held_card_hours, "all")),
    tile("", "Busy", busyHours(totals), of(totals.busy_card_hours, totals.held_card_hours, "all")),
    tile("", "Idle", hours(totals.idle_card_hours), of(totals.idle_card_hours, held.tenant, "held")),
    tile("", "Unheld", hours(held.unheld), of(held.unheld, totals.held_card_hours, "all")),
  ];
  return panel(problems, h("dl", tiles), chart(answer), h("p.note", answer.notes.join(" ")));
}

function reportView(data, search) {
  const { rows = [], levels = [], row_count: count } = report.answer ?? {};
  const of = (key) => (found) => found.row[key];
  const columns = [
    { id: "name", name: "Name", isText: true, value: (found) => found.name },
    ...Object.entries(HOURS).map(([id, meaning]) => ({ id: `${id}-hours`, name: capital(id), under: "card-hours", meaning, value: of(`${id}_card_hours`) })),
    { id: "energy", name: "Energy", under: "kWh", meaning: "An estimate on a shared card.", value: of("energy_kwh") },
  ];
  const found = rows.map((row) => {
    const names = levels.map((level) => row[level]);
    const name = names.filter((one, place) => one && levels[place] !== "workload_kind").join("/");
    const rank = row.kind !== "tenant" && !name ? -1 : Number(search.names(textOf(name, names)));
    return { key: JSON.stringify([names, row.kind]), row, name, rank };
  });
  const rowsOf = ({ row: own, name }) => {
    const cells = { "held-hours": hours(own.held_card_hours), energy: [energy(own), h("span.narrow", " kWh")] };
    if (own.kind === "tenant") Object.assign(cells, { "busy-hours": busyHours(own), "idle-hours": hours(own.idle_card_hours), "unknown-hours": hours(own.unknown_card_hours) });
    const none = own.kind === "tenant" && !name && h("span.unknown", `no ${levels.at(-1).replace(":", " ")}`);
    const nobody = own.kind !== "tenant" && term(...NOBODY[own.kind], "unknown");
    return row("line", "line", columns, [search.marked(name), " ", none, nobody, own.workload_kind && note(own.workload_kind)], cells);
  };
  const labels = distinct(data.tenants.flatMap((tenant) => Object.keys(tenant.labels ?? {}))).sort(byName);
  const options = [...LEVELS, ...labels.map((key) => `label:${key}`)].map((level) => [level, `By ${level.replace(":", " ")}`]);
  return list({
    id: "report",
    columns,
    items: found.filter(({ name }) => search.fits(name.toLowerCase())),
    byDefault: chosen("by") === "day" ? "name" : "-held-hours",
    filters: [choice("by", "Rows", [["", "By owner"], ...options]), rows.length > 0 && h("button.plain", { id: "download" }, "Download CSV")],
    count: count > rows.length && `These are the largest ${number(rows.length)} of ${number(count)} rows. The CSV has them all`,
    none: rows.length ? "Nothing matches." : "",
    rowsOf,
  });
}
