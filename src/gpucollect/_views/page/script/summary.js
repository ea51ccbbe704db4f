// What stands above the lists: the problems, and the totals of everything.

const MOST_PROBLEMS = 50;

function problemsView({ problems, allocations_age: age }) {
  const old = age !== null && h("p.notice.doubt", { key: "age" }, h("b", `Allocations are ${duration(age)} old.`));
  if (!problems.length) return old;
  const kind = (problem) => (problem.severity === "error" ? "bad" : "doubt");
  const line = (problem) => h(`li.${kind(problem)}`, sentence(problem.message), problem.fix && h("span.fix", sentence(problem.fix)));
  const more = problems.length - MOST_PROBLEMS;
  const all = h("ul", problems.slice(0, MOST_PROBLEMS).map(line), more > 0 && h("li", `\`gpucollect explain\` lists ${number(more)} more.`));
  const first = h("summary", h("b", plural(problems.length, "problem")), h("span", sentence(problems[0].message)));
  return [old, h(`details.notice.${kind(problems[0])}`, first, all)];
}

function emptyView({ sources, problems }) {
  const inactive = sources.filter((source) => source.state === "inactive");
  return [
    h("h2", problems.length ? "No card could be read" : "No accelerators found"),
    h("p", "No source reports a card.", inactive.length > 0 && " These are inactive:"),
    h("ul", inactive.map(({ name, error }) => h("li", h("b", name), `: ${error}`))),
  ];
}

const tile = (kind, name, value, under) => h(`div.tile.${kind}`, h("dt", name), h("dd", h("span.value", value), h("small", under)));

function summaryView(data) {
  const { totals, nodes, tenants } = data;
  const unread = data.unread_nodes.length;
  // A cluster's source that is down may be the only one that knows of some nodes.
  const down = data.mode === "cluster" && data.sources.find((source) => source.state === "down");
  const isPartial = unread > 0 || Boolean(down);
  const lack = (cards) => [unread && plural(unread, "node"), cards && plural(cards, "card")].filter(Boolean).join(", ");
  const whole = (sum, show, key) => {
    const reasons = () => [unread && UNREAD, down && `source ${down.name} is down`, ...nodes.flatMap((node) => node.cards.map((card) => card.why[key]))];
    const lacking = () => lack(sum.missing) || "any node that only a failing source knows";
    return total({ value: sum.value, missing: sum.missing || isPartial }, show, lacking, reasons, show === percent);
  };
  const sumTile = (word, name, otherwise) => {
    const sum = totals[TOTALS[word]];
    const under = lack(sum.missing) ? link({ only: word }, `lacks ${lack(sum.missing)}`) : otherwise(sum);
    const age = word === "allocated" && data.allocations_age !== null && h("span.age", `${duration(data.allocations_age)} old`);
    return tile(word, name, whole(sum, word === "utilization" ? percent : size, TOTALS[word]), [age, under]);
  };
  const ofCapacity = (sum) => sum.value !== null && totals.capacity.value > 0 && !totals.capacity.missing && `${percent(sum.value / totals.capacity.value)} of capacity`;
  const idle = tenants.filter((tenant) => tenant.idle);
  const troubled = nodes.filter((node) => node.totals.troubled).length;
  const counter = (kind, name, changes, count, under) => tile(`counter.${count ? kind : ""}`, name, link(changes, `${isPartial ? "≥ " : ""}${number(count)}`), under);
  const memory = [
    sumTile("capacity", "Capacity", () => ""),
    sumTile("allocated", "Allocated", ofCapacity),
    sumTile("used", "Used", ofCapacity),
  ];
  const cards = [
    tile("cards", "Total", whole({ value: totals.cards, missing: 0 }, number), `on ${plural(nodes.length, "node")}`),
    sumTile("utilization", "Utilization", () => "mean"),
    counter("bad", "In trouble", { only: "trouble" }, totals.troubled, troubled > 0 && `on ${plural(troubled, "node")}`),
    counter("doubt", "Idle tenants", { view: "tenants", only: "idle" }, idle.length, idle.length > 0 && `with ${sharesOf(idle)}`),
  ];
  return [
    h("section.panel", { id: "memory" }, h("h2", "GPU memory"), h("dl", memory), totalBar(totals)),
    h("section.panel", { id: "cards" }, h("h2", "Cards"), h("dl", cards)),
  ];
}
