// The list of tenants. A pod or a job opens into what it has of each card.

const UNPLACED = "a card is allocated to it, but no source says which";
const IDLE = "A card is allocated to it, and it is known to use no compute. The time counts from when gpucollect first saw that.";
const labelsOf = (tenant) => Object.entries(tenant.labels ?? {}).map(([key, value]) => `${key}=${value}`);
// Each filter's values for one tenant.
const TENANT_FILTERS = {
  namespace: (tenant) => [tenant.namespace],
  workload: (tenant) => [tenant.workload && `${tenant.namespace}/${tenant.workload}`],
  user: (tenant) => [tenant.user],
  label: labelsOf,
};

function tenantColumns(data) {
  const of = (key) => (found) => found.tenant[key].value;
  const given = (key) => (found) => (found.tenant.holds === false ? 0 : of(key)(found));
  return [
    { id: "name", name: "Tenant", isText: true, value: (found) => found.tenant.name },
    { id: "node", name: "Node", isText: true, value: (found) => found.tenant.nodes[0] },
    { id: "idle", name: "Idle for", meaning: IDLE, value: (found) => found.tenant.idle_seconds },
    { id: "share", name: "Share", under: "in cards", meaning: "How much it keeps from others: on each card, the larger of its parts of the compute and of the memory.", value: given("share") },
    allocatedColumn(data, given("requested")),
    { id: "used", name: "Used", value: of("used") },
    { id: "utilization", name: "Utilization", under: "of the card", meaning: "How much of the whole card's compute it uses. On several cards, the mean.", value: of("utilization") },
  ];
}

// One look shows that a tenant is idle, but not since when.
const idleTag = (tenant) => tag(tenant.idle_seconds === null ? "idle" : `idle ${duration(tenant.idle_seconds)}`, "doubt");

function ownersOf(tenant, search) {
  const { workload, workload_kind: kind } = tenant;
  const facts = [
    workload && kind !== "Pod" && `${kind ?? "workload"} ${workload}`,
    ...["user", "account", "queue"].map((name) => tenant[name] && tenant.name !== `${name} ${tenant[name]}` && `${name} ${tenant[name]}`),
  ].filter(Boolean);
  const labels = labelsOf(tenant).map((label) => tag(search.marked(label), "label"));
  return facts.length + labels.length > 0 && h("span.note.owners", facts.length > 0 && h("span", search.marked(facts.join(" · "))), labels);
}

// With `except`, that filter is left out, so that its menu can offer what else there is.
function passesFilters(tenant, except) {
  if (chosen("only") === "idle" && !tenant.idle) return false;
  return Object.entries(TENANT_FILTERS).every(([name, of]) => name === except || !chosen(name) || of(tenant).includes(chosen(name)));
}

function findTenants(tenants, search) {
  return tenants.flatMap((tenant) => {
    const around = textOf(tenant.text, tenant.nodes);
    // A part repeats its tenant's name, so only a word that the row itself lacks can open it.
    const isPlain = search.fits(around);
    const hits = isPlain ? [] : tenant.parts.filter((one) => search.fits(around, one.text, one.card.text, textOf(one.partition)));
    if (!isPlain && !hits.length) return [];
    const isNamed = search.names(tenant.names) || hits.some((one) => search.names(one.names));
    return { key: tenant.key, tenant, hits, rank: isNamed ? 2 : Number(search.names(around)) };
  });
}

const nodeLink = (name, search) => link({ q: name }, search.marked(name));

function partRow(one, columns, search) {
  const { card, node } = one;
  const place = [cardTitle(card), card.id, one.partition && `slice ${one.partition}`].filter(Boolean).join(" · ");
  const name = [h("span.name", search.marked(one.name)), note(search.marked(place))];
  const key = `${node.name} ${card.id} ${one.partition} ${one.name}`;
  const lines = ailments(card, search);
  return [
    row("detail.part", key, columns, name, { node: nodeLink(node.name, search), ...consumerCells(one) }),
    lines.length > 0 && row("detail.ailments", `${key} ailments`, columns, lines),
  ];
}

function tenantRows({ tenant, hits }, columns, search) {
  const opens = hits.length > 0;
  const sum = (key, show, isMean) => {
    const reasons = () => [tenant.unplaced && UNPLACED, tenant.unseen_nodes && "not all of its nodes are seen", ...tenant.parts.map((one) => one[key] === null && one.why[key])];
    return total(tenant[key], show, (count) => `${number(count)} of its parts`, reasons, isMean);
  };
  const working = (key) => tenant.parts.length === 1 && tenant.parts[0].why[key];
  const scope = tenant.cards > 1 && { words: `of ${tenant.cards} cards`, meaning: "This is the mean over its cards." };
  const [first, ...others] = tenant.nodes.toSorted((a, b) => search.finds(b.toLowerCase(), tenant.text) - search.finds(a.toLowerCase(), tenant.text));
  const cells = {
    node: first && [nodeLink(first, search), others.length > 0 && ` +${others.length}`],
    idle: tenant.idle && term(tenant.idle_seconds === null ? "idle" : [h("span.narrow", "idle "), duration(tenant.idle_seconds)], IDLE, "doubt"),
    share: sum("share", decimal),
    allocated: sum("requested", size),
    used: withMethod(sum("used", size), tenant.memory_method, working("used")),
    utilization: withMethod(sum("utilization", percent, true), tenant.utilization_method, working("utilization"), scope),
  };
  if (tenant.holds === false) cells.share = cells.allocated = consumerCells(tenant.parts[0]).allocated;
  const name = [
    opener(tenant.key, opens, search.marked(tenant.name)),
    tenant.parts.some((one) => one.card.trouble) && tag("card in trouble", "bad"),
    ownersOf(tenant, search),
  ];
  const inside = () => [
    tenant.parts.map((one) => partRow(one, columns, search)),
    tenant.unplaced > 0 && row("detail.aside", "unplaced", columns, sentence(UNPLACED)),
  ];
  return [row("tenant", "tenant", columns, name, cells), isOpen(tenant.key, opens) && inside()];
}

// The tenants' shares, added up.
function sharesOf(tenants) {
  const shares = tenants.map((tenant) => tenant.share);
  const sum = shares.reduce((sum, share) => sum + (share.value ?? 0), 0);
  const text = `${decimal(sum)} ${decimal(sum) === "1" ? "card" : "cards"}`;
  return shares.some((share) => share.missing) ? `at least ${text}` : text;
}

function tenantsView(data, search) {
  const isIdle = chosen("only") === "idle";
  const items = findTenants(data.tenants.filter((tenant) => passesFilters(tenant)), search);
  const columns = tenantColumns(data);
  const menus = Object.entries(TENANT_FILTERS).map(([name, of]) => {
    if (!chosen(name) && !data.tenants.some((tenant) => of(tenant).some(Boolean))) return null;
    const values = distinct(data.tenants.filter((tenant) => passesFilters(tenant, name)).flatMap(of)).sort(byName);
    return choice(name, capital(name), [["", `Any ${name}`], ...values.map((value) => [value, value])]);
  });
  const isNarrowed = search.phrase || Object.keys(TENANT_FILTERS).some(chosen);
  const unsure = isIdle && data.tenants.filter((one) => one.holds && (one.utilization.missing || one.utilization_method === "fallback")).length;
  const found = items.map(({ tenant }) => tenant);
  return list({
    id: "tenants",
    columns,
    items,
    byDefault: "-share",
    filters: [choice("only", "Show", [["", "All tenants"], ["idle", "Idle"]], isIdle ? "idle" : ""), menus],
    count: [
      `${isNarrowed || isIdle ? "Found " : ""}${plural(found.length, "tenant")}`,
      found.some((tenant) => tenant.share.value) && ` with ${sharesOf(found)} allocated`,
      unsure > 0 && `. The use of ${plural(unsure, "tenant")} is not known`,
    ],
    none: isNarrowed ? "Nothing matches." : isIdle ? "No tenant is known to be idle." : "No tenant is known.",
    rowsOf: (one) => tenantRows(one, columns, search),
  });
}
