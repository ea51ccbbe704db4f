// Joins the data, the address and the reader's actions to the views.

const VIEWS = { nodes: nodesView, tenants: tenantsView, report: reportView };
const viewName = () => (Object.hasOwn(VIEWS, chosen("view")) ? chosen("view") : "nodes");
const feed = new Feed(() => (feed.data === data ? keepingPlace(drawStatus) : receive()));
let data = null;
let isTyping = false;

// Links each tenant to its parts on the cards, and notes the text by which each can be found.
function indexed(overview) {
  const tenants = new Map(overview.tenants.map((tenant) => [tenant.key, tenant]));
  for (const tenant of overview.tenants) {
    tenant.names = textOf(tenant.name, tenant.name.split(/[/ ]/).at(-1));
    tenant.text = textOf(tenant.names, tenant.workload, tenant.user, tenant.account, tenant.queue, labelsOf(tenant));
    tenant.parts = [];
  }
  for (const node of overview.nodes) {
    for (const card of node.cards) {
      card.slices = textOf(card.partitions.map((part) => [part.id, part.profile]));
      const codes = [...card.conditions, ...card.problems].map((one) => one.code);
      card.text = textOf(card.id, card.model ?? card.vendor, card.state?.split(":")[0], codes);
      for (const one of card.consumers) {
        const owner = tenants.get(one.tenant);
        const texts = { names: textOf(one.name, owner.names), text: textOf(one.name, owner.text) };
        owner.parts.push(Object.assign(one, { owner, card, node }, texts));
      }
    }
  }
  return Object.assign(overview, { everyNode: [...overview.nodes, ...overview.unread_nodes.map(unreadNode)] });
}

function drawStatus() {
  const cause = feed.failure;
  const isOld = Boolean(cause || (data && feed.isLate));
  const age = data && (isOld || feed.ageSeconds >= 15) && `${duration(feed.ageSeconds)} ago`;
  const since = data ? ` These figures are old, from ${timeOfDay(data.time)}.` : "";
  const alert = cause ? `gpucollect does not answer: ${cause}.` : "Waiting for gpucollect.";
  patch(byId("status"), data ? `Updated ${age || timeOfDay(data.time)}` : "Loading…");
  // A tab that has just come back is dimmed for a moment, which needs no alarm.
  byId("stale").hidden = !(cause || (isOld && !feed.hasJustAsked));
  patch(byId("stale"), !byId("stale").hidden && [h("b", alert), since]);
  document.body.classList.toggle("stale", isOld);
}

// A search of the nodes or the tenants holds for both.
function drawTabs() {
  const q = viewName() === "report" ? "" : chosen("q");
  const search = new Search(q);
  const counts = { nodes: findNodes(data, search, "").length, tenants: findTenants(data.tenants, search).length };
  const tabs = Object.keys(VIEWS).map((view) => {
    const href = addressWith({ view: view !== "nodes" && view, q: view in counts && q }, "");
    const count = view in counts && [" ", h("small", number(counts[view]))];
    return h("a", { href, "aria-current": view === viewName() && "page" }, capital(view), count);
  });
  patch(byId("tabs"), tabs);
}

function draw() {
  if (!data) return;
  const search = new Search(chosen("q"));
  const isReport = viewName() === "report";
  const isEmpty = !isReport && !data.everyNode.length;
  if (isReport) renewReport();
  byId("search").placeholder = byId("search").ariaLabel = isReport ? "Find a row" : "Find a node, card, tenant or label";
  if (byId("search").value !== chosen("q")) byId("search").value = chosen("q");
  drawStatus();
  drawTabs();
  document.body.dataset.view = viewName();
  document.body.classList.toggle("old-allocations", data.allocations_age !== null);
  patch(byId("problems"), problemsView(data));
  patch(byId("empty"), isEmpty && emptyView(data));
  patch(byId("summary"), isReport ? reportSummary() : !isEmpty && summaryView(data));
  byId("list").hidden = isReport ? !report.answer?.rows?.length && !chosen("by") : isEmpty && !data.tenants.length;
  patch(byId("rows"), VIEWS[viewName()](data, search));
}

const renewReport = () => fetchReport(() => keepingPlace(draw));

function receive() {
  const isFirst = !data;
  data = indexed(feed.data);
  keepingPlace(draw);
  if (isFirst) scrollTo(0, history.state?.scrollY ?? 0);
}

const listTop = () => byId("list").offsetTop - byId("top").offsetHeight;

// Another order or another selection of rows is read from its first row.
function show(hash, options) {
  go(hash, options);
  keepingPlace(draw);
  scrollTo(0, Math.min(scrollY, listTop()));
  savePlace();
}

function explain(button) {
  const [tip, box] = [byId("tip"), button.getBoundingClientRect()];
  tip.textContent = button.title;
  tip.showPopover();
  const fitsBelow = box.bottom + tip.offsetHeight + 12 < innerHeight;
  const left = Math.min(box.right, document.documentElement.clientWidth - 8) - tip.offsetWidth;
  tip.style.top = `${scrollY + (fitsBelow ? box.bottom + 4 : box.top - tip.offsetHeight - 4)}px`;
  tip.style.left = `${Math.max(left, 8)}px`;
}

document.addEventListener("click", (event) => {
  // A click anywhere on a row opens it, unless the reader is selecting its text.
  const own = event.target.closest("tr");
  const button = event.target.closest("a, button") ?? own?.querySelector(".opener");
  if (!button || (own && event.detail > 0 && selectedRange()?.intersectsNode(own))) return;
  const { row: key, sort, rows } = button.dataset;
  if (button.matches(".term")) explain(button);
  else if (button.id === "download") download();
  else if (sort) show(addressWith({ sort, rows: "" }));
  else if (button.id === "resort") {
    held.address = null;
    show(addressWith({}));
  } else if (key || rows) {
    go(key ? toggled(button.dataset.list, key) : addressWith({ rows }));
    keepingPlace(draw);
  } else if (button.matches("a[href^='#']") && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    show(button.getAttribute("href"));
    // On a phone, the list that a total leads to is below the fold.
    if (button.closest("#summary") && byId("rows").offsetTop > 0.6 * innerHeight) scrollTo(0, listTop());
  }
});
document.addEventListener("change", ({ target }) => {
  if (target.matches("select")) show(addressWith({ [target.name]: target.value, rows: "", shut: "" }));
});
for (const type of ["pointermove", "pointerdown"]) {
  byId("summary").addEventListener(type, ({ target, clientX }) => {
    const box = target.closest("#plot")?.getBoundingClientRect();
    const pointed = box ? pointAt((clientX - box.left) / box.width) : null;
    if (pointed === report.pointed) return;
    report.pointed = pointed;
    keepingPlace(() => patch(byId("summary"), reportSummary()));
  });
}
// One search is one step back, however many keys it took.
byId("search").addEventListener("input", ({ target }) => {
  show(addressWith({ q: target.value, rows: "", shut: "" }), { replace: isTyping });
  isTyping = true;
});
byId("search").addEventListener("change", () => (isTyping = false));
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select")) return;
  event.preventDefault();
  byId("search").focus();
});
document.addEventListener("selectionchange", () => {
  if (!selectedRange() && document.querySelector("[data-kept]")) keepingPlace(draw);
});
document.addEventListener("visibilitychange", () => {
  if (document.hidden) return savePlace();
  feed.refresh();
  keepingPlace(drawStatus);
});
addEventListener("popstate", () => {
  [address, isTyping] = [new URLSearchParams(location.hash.slice(1)), false];
  keepingPlace(draw);
  scrollTo(0, history.state?.scrollY ?? 0);
});
let saving;
addEventListener("scroll", () => {
  clearTimeout(saving);
  if (data) saving = setTimeout(savePlace, 150);
});
new ResizeObserver(() => keepingPlace(() => {})).observe(byId("top"));

history.scrollRestoration = "manual";
for (const own of document.querySelectorAll("footer a")) own.href = base + own.getAttribute("href");
feed.refresh();
setInterval(() => {
  feed.tick();
  if (document.hidden) return;
  keepingPlace(drawStatus);
  if (data && viewName() === "report") renewReport();
}, 1000);
