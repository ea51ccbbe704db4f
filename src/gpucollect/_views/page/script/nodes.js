// The list of nodes. A node opens into its cards, and a card into its slices and tenants.

const MOST_NODES = 500;
const MOST_OPEN_NODES = 25;
const UNREAD = "the scheduler says that the node has cards, but no agent or exporter there is read";
// The page's word for each total, and the key that it has in the data.
const TOTALS = { capacity: "capacity", allocated: "requested", used: "used", utilization: "utilization" };
const OF_THE_CARD = { words: "of the card", meaning: "This is a part of the whole card, even for a tenant in a slice." };
const OF_THE_SLICE = "How busy this slice is, where 100% is all of the slice. Its tenant's figure is of the whole card, and so smaller.";
const NODE_FILTERS = {
  "": ["All nodes", () => true],
  trouble: ["In trouble", (card) => card.trouble],
  ...Object.fromEntries(
    Object.entries(TOTALS).map(([word, key]) => [word, [`${capital(word)} unknown`, (card) => card[key] === null]]),
  ),
};

function allocatedColumn({ allocations_age: age }, value) {
  const meaning = "The memory that a scheduler has given to tenants, whether or not they use it.";
  return { id: "allocated", name: "Allocated", meaning, value, under: age !== null && `${duration(age)} old` };
}

function nodeColumns(data) {
  const of = (key) => (found) => found.node.totals[key].value;
  return [
    { id: "name", name: "Node", isText: true, value: (found) => found.key },
    { id: "cards", name: "Cards", value: (found) => found.node.totals.cards },
    { id: "memory", name: "Memory", meaning: "Used and allocated, out of the capacity.", value: (found) => ratioOf(of("used")(found), of("capacity")(found)) },
    { id: "capacity", name: "Capacity", value: of("capacity") },
    allocatedColumn(data, of("requested")),
    { id: "used", name: "Used", value: of("used") },
    { id: "utilization", name: "Utilization", meaning: "How busy the compute is. A node's is the mean of its cards'.", value: of("utilization") },
  ];
}

function unreadNode(name) {
  const sums = Object.values(TOTALS).map((key) => [key, { value: null, missing: 1 }]);
  return { name, isUnread: true, cards: [], totals: { cards: null, troubled: 0, ...Object.fromEntries(sums) } };
}

// What to show of one card, or nothing. `isHit` says that the search found something of its own.
function findCard(card, search, around) {
  const own = textOf(card.text, card.slices);
  const hits = card.consumers.filter((one) => search.finds(one.text, card.text, around));
  const isHit = search.finds(own, around);
  const isWhole = search.fits(own, around);
  if (!isWhole && !hits.length) return null;
  const isNamed = (one) => search.names(one.names);
  const consumers = (isWhole ? card.consumers : hits).toSorted((a, b) => isNamed(b) - isNamed(a));
  const rank = Number(search.names(card.id.toLowerCase()) || hits.some(isNamed));
  return { card, consumers, hits, isHit, rank };
}

function findNodes(data, search, only) {
  const [, passes] = NODE_FILTERS[only];
  return data.everyNode.flatMap((node) => {
    const text = node.name.toLowerCase();
    const cards = node.cards.filter(passes).map((card) => findCard(card, search, text)).filter(Boolean);
    if (!cards.length && !(node.isUnread && only !== "trouble" && search.fits(text))) return [];
    const rank = search.names(text) ? 2 : Math.max(0, ...cards.map((one) => one.rank));
    return { key: node.name, node, cards: cards.sort((a, b) => b.rank - a.rank), rank };
  });
}

// One tenant's figures on one card, as both lists show them.
function consumerCells(one) {
  const none = term("none", "It uses the card, but nothing of it is allocated to this tenant.", "doubt");
  const scope = one.partition && OF_THE_CARD;
  return {
    share: one.holds === false ? none : figure(one.share, decimal, one.why.share),
    allocated: one.holds === false ? none : figure(one.requested, size, one.why.requested),
    used: withMethod(figure(one.used, size, one.why.used), one.memory_method, one.why.used),
    utilization: withMethod(figure(one.utilization, percent, one.why.utilization), one.utilization_method, one.why.utilization, scope),
  };
}

function detailRows({ card, consumers }, columns, search) {
  const consumerRow = (one) => {
    const name = [h("span.name", search.marked(one.name)), one.owner.idle && idleTag(one.owner), ownersOf(one.owner, search)];
    const kind = one.partition ? "detail.consumer.inner" : "detail.consumer";
    return row(kind, `${card.id} ${one.partition} ${one.tenant} ${one.name}`, columns, name, consumerCells(one));
  };
  const sliceRows = (part) => {
    const why = "the driver gives no such figure for the slice";
    const busy = figure(part.utilization_ratio, percent, why);
    const cells = {
      capacity: figure(part.memory_total_bytes, size, why),
      used: figure(part.memory_used_bytes, size, why),
      utilization: busy.tag ? busy : term([h("span.value", busy), h("small", h("span", "of the slice"))], OF_THE_SLICE, "stacked"),
    };
    const name = [h("span.name", "Slice ", search.marked(part.profile)), note(search.marked(part.id))];
    const own = consumers.filter((one) => one.partition === part.id);
    return [row("detail.partition", `${card.id} ${part.id}`, columns, name, cells), own.map(consumerRow)];
  };
  const aside = (key, text, cells) => row("detail.aside", `${card.id} ${key}`, columns, text, cells);
  const hidden = card.consumers.length - consumers.length;
  return [
    card.partitions.map(sliceRows),
    consumers.filter((one) => !card.partitions.some((part) => part.id === one.partition)).map(consumerRow),
    hidden > 0 && aside("hidden", `The search leaves out ${plural(hidden, "other tenant")}`),
    card.unattributed > 0 && aside("rest", "Used by no known tenant", { used: size(card.unattributed) }),
    card.doubt && aside("doubt", `Who it is allocated to is not fully known: ${card.doubt}`),
    !card.doubt && !card.consumers.length && aside("free", card.holders === 0 ? "Allocated to nobody" : "No known tenant"),
  ];
}

function ailments(card, search) {
  const line = (kind, title, message, fix) => h(`p.ailment.${kind}`, h("b", search.marked(title)), message && sentence(message), " ", fix && h("span.fix", sentence(fix)));
  const kinds = { critical: "bad", error: "bad", info: "info" };
  const error = card.problems.find((one) => one.severity === "error");
  const [state, ...cause] = card.state?.split(": ") ?? [];
  return [
    state && line(cause.length || state === "unhealthy" ? "bad" : "doubt", state, cause.join(": "), error?.fix),
    ...card.conditions.map((one) => {
      const title = one.code + (one.count > 1 ? ` ×${one.count}` : "") + (one.partition ? ` in ${one.partition}` : "");
      return line(kinds[one.severity] ?? "doubt", title, one.message, one.fix);
    }),
    ...card.problems.filter((one) => one !== error).map((one) => line("doubt", one.code, one.message, one.fix)),
  ].filter(Boolean);
}

const cardTitle = (card) => [card.index, card.model ?? card.vendor].filter((part) => part !== null).join(" · ");

function cardRows(node, found, columns, search, opensAll) {
  const { card } = found;
  const key = `${node.name}/${card.id}`;
  const hasHitInside = found.hits.length > 0 || search.finds(card.slices, card.text, node.name.toLowerCase());
  const opens = opensAll || hasHitInside || found.rank > 0;
  const sensors = [card.temperature !== null && `${Math.round(card.temperature)} °C`, card.power !== null && `${Math.round(card.power)} W`];
  const tenants = card.consumers.length > 0 && plural(distinct(card.consumers.map((one) => one.tenant)).length, "tenant");
  const name = [opener(key, opens, search.marked(cardTitle(card))), note(h("span", search.marked(card.id)), sensors, tenants)];
  const cells = { memory: bar(card.capacity, card.requested, card.used) };
  for (const [word, own] of Object.entries(TOTALS)) cells[word] = figure(card[own], word === "utilization" ? percent : size, card.why[own]);
  const lines = ailments(card, search);
  return [
    row("card", card.id, columns, name, cells),
    lines.length > 0 && row("ailments", `${card.id} ailments`, columns, lines),
    isOpen(key, opens) && detailRows(found, columns, search),
  ];
}

function nodeRows({ node, cards, rank }, columns, search, { isAlone, only }) {
  const { totals } = node;
  const opens = isAlone || only !== "" || rank > 0 || cards.some((one) => one.isHit || one.hits.length);
  const doubted = node.cards.filter((card) => !card.trouble && card.problems.length).length;
  const name = [
    node.isUnread ? h("span.name", search.marked(node.name)) : opener(node.name, opens, search.marked(node.name)),
    node.isUnread && term(tag("not read", "doubt"), sentence(UNREAD), "bare"),
    totals.troubled > 0 && tag(`${totals.troubled} in trouble`, "bad"),
    doubted > 0 && tag(`${doubted} to check`, "doubt"),
  ];
  const cells = {
    cards: totals.cards !== null && [totals.cards, h("span.narrow", totals.cards === 1 ? " card" : " cards")],
    memory: totalBar(totals),
  };
  for (const [word, key] of Object.entries(TOTALS)) {
    const reasons = () => (node.isUnread ? [UNREAD] : node.cards.map((card) => card.why[key]));
    const isMean = word === "utilization";
    cells[word] = total(totals[key], isMean ? percent : size, (count) => plural(count, "card"), reasons, isMean);
  }
  const opensAll = only === "trouble" || (isAlone && !search.phrase) || rank === 2;
  return [row("node", "node", columns, name, cells), isOpen(node.name, opens) && cards.map((one) => cardRows(node, one, columns, search, opensAll))];
}

function nodesView(data, search) {
  const only = Object.hasOwn(NODE_FILTERS, chosen("only")) ? chosen("only") : "";
  const [items, columns] = [findNodes(data, search, only), nodeColumns(data)];
  const cards = items.flatMap((found) => found.cards);
  const tenants = distinct(cards.flatMap((found) => found.hits.map((one) => one.tenant))).length;
  const isNarrowed = search.phrase !== "" || only !== "";
  const counts = [plural(items.length, "node"), plural(cards.length, "card"), tenants > 0 && plural(tenants, "tenant")];
  return list({
    id: "nodes",
    columns,
    items,
    byDefault: "name",
    most: isNarrowed ? MOST_OPEN_NODES : MOST_NODES,
    filters: choice("only", "Show", Object.entries(NODE_FILTERS).map(([name, [text]]) => [name, text]), only),
    count: isNarrowed && `Found ${counts.filter(Boolean).join(", ")}`,
    none: only === "trouble" && !search.phrase ? "No card is known to be in trouble." : "Nothing matches.",
    rowsOf: (found) => nodeRows(found, columns, search, { isAlone: items.length === 1, only }),
  });
}
