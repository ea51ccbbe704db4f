"""The page at /, in real Chromium."""

import os
import re
import signal
import threading
import time
from contextlib import ExitStack

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

from gpucollect import (
    Allocation,
    Collector,
    Condition,
    Device,
    Job,
    Pod,
    Process,
    Reading,
    Tenant,
)
from gpucollect._outputs.exposition import Exposition
from gpucollect._outputs.web.routes import routes
from gpucollect._outputs.web.server import Server
from support import account
from support.cli import http_get
from support.cluster import gpu_node, gpu_pod, npu_node, npu_pod, save
from support.npu import chip
from support.programs import eventually, require
from support.sources import spec
from support.web import WebServer

GIB = 1 << 30
MARKUP = '<img src=x onerror="window.ran=1"></script>'
OFFLINE = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}
HOT = Condition(code="thermal-throttling", message="it runs at 210 MHz", fix="check the fans")

expect.set_options(timeout=60_000)


class Cluster:
    """Cards of 80 GiB behind the real ledger and routes. A test changes it between refreshes."""

    def __init__(self):
        self.cards, self.held, self.pods, self.jobs, self.more = {}, [], [], [], {}

    def add(self, node, name, gib=80, busy=0.5, card="c0", **pod):
        """Give `gib` to a pod named as in `team/a`, or to a `Tenant`. It uses half."""
        tenant = name
        if isinstance(name, str):
            namespace, own = name.split("/")
            tenant = Tenant(namespace=namespace, pod=own, container="main")
            self.pods.append(Pod(namespace=namespace, name=own, node=node, **pod))
        self.held.append(
            Allocation(node=node, device_id=card, tenant=tenant, memory_bytes=gib * GIB)
        )
        blank = Device(id=card, vendor="acme", node=node, memory_total_bytes=80 * GIB)
        own = Process(pid=1, tenant=tenant, memory_bytes=gib * GIB // 2, utilization_ratio=busy)
        processes = (*(self.cards.setdefault((node, card), blank).processes or ()), own)
        self.change(
            node,
            card,
            processes=processes,
            processes_complete=True,
            memory_used_bytes=sum(one.memory_bytes for one in processes),
            utilization_ratio=sum(one.utilization_ratio for one in processes),
        )

    def change(self, node, card="c0", **fields):
        self.cards[node, card] = replace(self.cards[node, card], **fields)

    def clear(self):
        self.cards, self.held, self.pods = {}, [], []

    def read(self):
        return Reading(
            devices=tuple(self.cards.values()),
            allocations=tuple(self.held),
            pods=tuple(self.pods),
            jobs=tuple(self.jobs),
            **self.more,
        )


@pytest.fixture
def cluster():
    made = Cluster()
    source = spec(made.read, cluster=True)
    with ExitStack() as stack:
        collector = stack.enter_context(Collector([source], cluster=True, timeout=60))
        made.routes = routes("cluster", collector.snapshot, Exposition([]), 60)
        server = stack.enter_context(Server("127.0.0.1", 0, made.routes))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        made.url = server.url
        yield made


@pytest.fixture
def team(cluster):
    """Three nodes, with two idle pods, a job over two nodes, and a hot card."""
    web = {"workload": "web", "workload_kind": "Deployment", "labels": {"tier": "gold"}}
    cluster.add("n1", "shop/web-1", 20, 0.25, **web)
    cluster.add("n1", "lab/small", 10, 0)
    cluster.add("n10", "lab/large", 60, 0, labels={"tier": "tin"})
    cluster.add("n10", "shop/web-12", 20, 0.1, **web)
    for node, busy in (("n1", 0), ("a-n1", 0.8)):
        cluster.add(node, Tenant(hpc_job="7"), 80, busy, card="c1")
        cluster.jobs.append(Job(id="7", node=node, user="user1"))
    cluster.change("n10", conditions=(HOT,))
    cluster.change("n1", conditions=(Condition(code="power-capped", severity="info"),))
    return cluster


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require("chromium"), args=OFFLINE)


@pytest.fixture
def visit(browser):
    """Opens a page whose clock stands still until the test moves it."""
    pages, faults = [], []

    def open_page(url, **options):
        page, home = browser.new_page(**options), url.partition("#")[0].rstrip("/")
        pages.append(page)
        page.waiting = set()
        page.on("pageerror", faults.append)
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        page.on("request", lambda r: r.url.startswith(home) or faults.append(r.url))
        page.on("request", lambda request: page.waiting.add(request))
        for event in ("requestfinished", "requestfailed"):
            page.on(event, lambda request: page.waiting.discard(request))
        page.clock.install(time=0)
        page.clock.pause_at(60)
        page.goto(url)
        expect(page.locator("#status")).to_contain_text("Updated")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert faults == []


def let_pass(page, seconds, step=1):
    """Move the page's clock on, with real time for the answers to what it asks."""
    for _ in range(0, seconds, step):
        page.clock.fast_forward(1000 * step)
        eventually(lambda: page.wait_for_timeout(5) or not page.waiting)


def refresh(page):
    with page.expect_request_finished(lambda request: "overview" in request.url):
        page.clock.fast_forward(6000)
    expect(page.locator("body")).not_to_have_class(re.compile("stale"))


def cells(page, kind, text):
    return page.locator(f"tr.{kind}", has_text=text).locator("td")


def names(page, kind):
    return page.locator(f"tr.{kind} > th > :first-child")


def meaning(page, locator):
    locator.get_by_role("button").click()
    expect(page.locator("#tip")).to_be_visible()
    text = page.locator("#tip").inner_text()
    page.keyboard.press("Escape")
    return text


def test_a_node_opens_into_cards_and_a_card_into_tenants_by_keyboard(serve, visit):
    page = visit(serve("--demo", "--cluster").url)
    # Two nodes of 528 GiB and two of 400, one of 128 and one of 160.
    expect(page.locator("#memory dd").first).to_have_text("2.09 TiB")
    page.get_by_role("button", name="demo-2").focus()
    page.keyboard.press("Enter")
    page.get_by_role("button", name="0 · Simulated Ascend").focus()
    page.keyboard.press("Space")
    own = cells(page, "consumer", "nlp/classify-2/infer")
    expect(own.nth(0)).to_have_text("16 GiB")
    expect(own.nth(1)).to_have_text("9.8 GiBproportional")
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()


def test_tenants_are_listed_by_share_and_can_be_filtered_and_sorted(team, visit):
    page = visit(team.url)
    page.get_by_role("link", name="Tenants 5").click()
    rows = names(page, "tenant")
    expect(rows).to_have_text(["job 7", "lab/large", "shop/web-1", "shop/web-12", "lab/small"])
    job = ["a-n1 +1", "", "2", "160 GiB", "80 GiBmeasured", "40%of 2 cardsmeasured"]
    expect(cells(page, "tenant", "job 7")).to_have_text(job)
    expect(page.locator("#count")).to_have_text("5 tenants with 3.38 cards allocated")
    for menu, value, found in (
        ("Namespace", "lab", ["lab/large", "lab/small"]),
        ("Workload", "shop/web", ["shop/web-1", "shop/web-12"]),
        ("User", "user1", ["job 7"]),
        ("Label", "tier=tin", ["lab/large"]),
    ):
        page.get_by_label(menu, exact=True).select_option(value)
        expect(rows).to_have_text(found)
        page.get_by_label(menu, exact=True).select_option("")
    page.get_by_role("button", name="Utilization").click()
    expect(rows).to_have_text(["job 7", "shop/web-1", "shop/web-12", "lab/large", "lab/small"])
    page.get_by_role("button", name="Utilization").click()
    expect(rows).to_have_text(["lab/large", "lab/small", "shop/web-12", "shop/web-1", "job 7"])


def test_the_counts_of_trouble_and_idleness_lead_to_their_lists(team, visit):
    page = visit(team.url)
    page.locator(".tile", has_text="Idle tenants").get_by_role("link", name="2").click()
    # The job works on one of its two nodes, so it is not idle.
    expect(names(page, "tenant")).to_have_text(["lab/large", "lab/small"])
    # It takes a second collection to say for how long.
    expect(page.locator("tr.tenant td.idle").first).to_have_text("idle")
    page.reload()
    expect(page.locator("tr.tenant td.idle").first).to_have_text(re.compile(r"\d+ s"))
    expect(page.locator("tr.tenant", has_text="card in trouble")).to_contain_text("lab/large")

    page.locator(".tile", has_text="In trouble").get_by_role("link", name="1").click()
    expect(names(page, "node")).to_have_text(["n10"])
    expect(page.locator(".ailment")).to_have_text(
        ["thermal-throttlingIt runs at 210 MHz. Check the fans."]
    )
    expect(names(page, "consumer")).to_have_text(["lab/large/main", "shop/web-12/main"])


def test_the_address_carries_the_view_the_search_the_sort_and_the_open_rows(team, visit):
    page = visit(team.url)
    page.get_by_role("button", name="n10").click()
    page.get_by_role("link", name="Tenants").click()
    page.get_by_role("searchbox").press_sequentially("lab/")
    page.get_by_role("button", name="Tenant", exact=True).click()
    page.get_by_role("button", name="Tenant", exact=True).click()
    page.get_by_role("button", name="lab/large").click()
    assert page.url.endswith("#view=tenants&q=lab/&sort=-name&open=lab/large")
    page.reload()
    for same in (page, visit(page.url)):
        expect(same.get_by_role("searchbox")).to_have_value("lab/")
        expect(names(same, "tenant")).to_have_text(["lab/small", "lab/large"])
        expect(names(same, "part")).to_have_text(["lab/large/main"])

    page.go_back()
    expect(names(page, "part")).to_have_count(0)
    for _ in range(3):  # Two sorts, and one search.
        page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("")
    expect(names(page, "tenant")).to_have_count(5)
    page.go_back()
    expect(page.get_by_role("button", name="n10")).to_have_attribute("aria-expanded", "true")


def test_an_address_that_makes_no_sense_shows_the_usual_list(team, visit):
    page = visit(f"{team.url}/#view=constructor&sort=%&only=toString&rows=x&open=gone")
    expect(names(page, "node")).to_have_text(["a-n1", "n1", "n10"])
    page.goto(f"{team.url}/#view=tenants&namespace=gone&q=(%5C")
    expect(page.get_by_label("Namespace")).to_have_value("gone")
    expect(page.locator("#rows")).to_contain_text("Nothing matches")


def test_a_search_puts_an_exact_name_first_counts_and_opens_what_it_found(team, visit):
    page = visit(team.url)
    search, count = page.get_by_role("searchbox"), page.locator("#count")
    search.fill(" N1 ")
    expect(names(page, "node")).to_have_text(["n1", "a-n1", "n10"])
    expect(count).to_have_text("Found 3 nodes, 4 cards")

    search.fill("web")
    page.get_by_role("button", name="n10").click()
    expect(names(page, "consumer")).to_have_text(["shop/web-1/main"])
    search.fill("tier=gold")  # What the reader shut must not hide the next search's result.
    expect(names(page, "consumer")).to_have_text(["shop/web-1/main", "shop/web-12/main"])
    expect(page.locator("mark")).to_have_text(["tier=gold"] * 2)
    expect(count).to_have_text("Found 2 nodes, 2 cards, 2 tenants")

    page.get_by_role("button", name="Node", exact=True).click()
    search.fill("web-1")
    expect(names(page, "node")).to_have_text(["n1", "n10"])
    page.get_by_role("link", name="Tenants 2").click()
    page.get_by_role("button", name="Utilization").click()
    page.get_by_role("button", name="Utilization").click()
    expect(names(page, "tenant")).to_have_text(["shop/web-1", "shop/web-12"])
    search.fill("user1 c1")
    expect(names(page, "tenant")).to_have_text(["job 7"])
    expect(page.locator("tr.part mark")).to_have_text(["c1"] * 2)


def test_it_copes_with_300_nodes_and_3000_pods(cluster, visit):
    for number in range(3000):
        cluster.add(f"n{number % 300}", f"team/p{number}", 8, 0.05)
    page = visit(cluster.url)
    expect(names(page, "node")).to_have_count(300)
    expect(names(page, "node").nth(10)).to_have_text("n10")
    page.get_by_role("searchbox").fill("p299")
    expect(page.locator("#count")).to_have_text("Found 10 nodes, 10 cards, 11 tenants")
    expect(names(page, "consumer").first).to_have_text("team/p299/main")
    expect(names(page, "consumer")).to_have_count(11)
    page.get_by_role("searchbox").fill("")
    page.locator("#tabs a", has_text="Tenants 3,000").click()
    expect(page.locator("#count")).to_have_text("3,000 tenants with 300 cards allocated")
    page.locator(".more button").click()
    expect(page.locator(".more")).to_contain_text("200 of 3,000 shown")
    expect(names(page, "tenant")).to_have_count(200)


@pytest.mark.parametrize(("view", "kind"), [("nodes", "node"), ("tenants", "tenant")])
def test_a_refresh_keeps_the_readers_place_and_selection(cluster, visit, view, kind):
    for number in range(60):
        cluster.add(f"n{number}", f"team/n{number}", busy=(number + 1) / 100)
    page = visit(f"{cluster.url}/#view={view}&sort=-utilization")
    row = page.locator(f"tr.{kind}", has_text="n30")
    row.evaluate("row => row.scrollIntoView({block: 'center'})")
    row.evaluate("row => getSelection().selectAllChildren(row)")
    top, selected = row.bounding_box()["y"], page.evaluate("String(getSelection())")
    assert "31%" in selected

    # The order turns round, rows above go, and a warning takes room at the top.
    cluster.clear()
    cluster.more = {"warnings": ("the disk is full",)}
    for number in range(55):
        cluster.add(f"n{number}", f"team/n{number}", busy=(90 - number) / 100)
    refresh(page)
    expect(cells(page, kind, "n29").last).to_contain_text("61%")
    assert row.bounding_box()["y"] == pytest.approx(top, abs=1)
    assert page.evaluate("String(getSelection())") == selected
    expect(row.locator("[data-kept]")).to_have_text("31%")
    for part in ("#problems summary", "thead"):
        box = page.locator(part).bounding_box()
        middle = [box["x"] + 50, box["y"] + box["height"] / 2, part]
        assert page.evaluate("([x, y, p]) => !!document.elementFromPoint(x, y).closest(p)", middle)

    page.evaluate("getSelection().removeAllRanges()")
    expect(row.locator("td").last).to_contain_text("60%")
    page.get_by_role("button", name="Sort again").click()
    expect(names(page, kind).first).to_have_text(re.compile("n0$"))


def test_a_name_can_be_selected_with_the_mouse_without_opening_its_row(team, visit):
    page = visit(f"{team.url}/#view=tenants")
    name = page.get_by_role("button", name="shop/web-12")
    box = name.bounding_box()
    page.mouse.move(box["x"] + 18, box["y"] + 10)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 1, box["y"] + 10, steps=2)
    page.mouse.up()
    assert page.evaluate("String(getSelection())") == "shop/web-12"
    expect(name).to_have_attribute("aria-expanded", "false")


def test_reload_and_back_return_to_the_same_place(cluster, visit):
    for number in range(60):
        cluster.add(f"n{number}", f"team/p{number}")
    page = visit(cluster.url)
    page.get_by_role("button", name="n45").click()
    place = page.evaluate("scrollY")
    assert place > 500
    page.get_by_role("link", name="Tenants").click()
    assert page.evaluate("scrollY") < 500
    for move in (page.go_back, page.reload):
        move()
        expect(names(page, "card")).to_have_count(1)
        assert page.evaluate("scrollY") == place


MISFITS = """() => {
  const shown = (selector) => [...document.querySelectorAll(selector)].filter((e) => e.checkVisibility());
  const box = (element) => element.getBoundingClientRect();
  const small = shown("a, button, input, select, summary").filter((element) => {
    const { width, height } = box(element.closest(".counter") ?? element);
    return Math.min(width, height) < 43.5;
  });
  const outside = shown("main *, #top *").filter((element) => box(element).right > 390.5);
  const cut = shown("th, td, .tile").filter((element) => element.scrollWidth > element.clientWidth + 8);
  return [...small, ...outside, ...cut].map((element) => element.outerHTML.slice(0, 120));
}"""  # noqa: E501


def test_a_phone_sees_names_with_their_figures_and_can_hit_every_target(team, visit):
    team.add("x" * 63, f"{'y' * 63}/{'z' * 100}", labels={"k" * 60: "v" * 60})
    team.more = {"equipped_nodes": ("dark",), "error": "e" * 200, "age_seconds": 200}
    page = visit(team.url, **PHONE)
    for address, kind in (("q=main", "consumer"), ("", "node"), ("view=tenants&q=c0", "part")):
        page.goto(f"{team.url}/#{address}")
        expect(page.locator(f"tr.{kind}").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.evaluate(MISFITS) == []
    row = page.locator("tr.tenant", has_text="shop/web-12")
    row.scroll_into_view_if_needed()
    for part in ("th", "td.share", "td.allocated", "td.used", "td.utilization"):
        expect(row.locator(part)).to_be_in_viewport(ratio=0.99)
    row.locator("td.used button").tap()
    expect(page.locator("#tip")).to_be_in_viewport(ratio=0.99)
    page.get_by_label("Sort", exact=True).select_option("Sort by idle for")
    expect(names(page, "tenant").first).to_contain_text("lab/")


def test_allocations_that_are_served_through_an_outage_show_their_age(team, visit):
    page = visit(f"{team.url}/#view=tenants")
    expect(page.locator("#problems")).to_be_empty()
    team.more = {"error": "connection refused", "age_seconds": 200}
    refresh(page)
    for place in ("#problems", "thead .allocated", ".tile.allocated"):
        expect(page.locator(place)).to_contain_text("3 min old")
    expect(page.locator("#problems summary")).to_contain_text("acme is down: connection refused")


def test_a_frozen_exporter_is_marked_within_10_s_and_so_is_its_return(serve, visit):
    exporter = serve("--demo")
    page = visit(exporter.url)
    alert = page.locator("#stale")
    let_pass(page, 11)
    expect(alert).to_be_hidden()
    os.kill(exporter.process.pid, signal.SIGSTOP)
    try:
        page.clock.run_for(10_000)
        expect(alert).to_contain_text("does not answer")
        expect(alert).to_contain_text("These figures are old")
        expect(page.locator("#summary")).to_have_css("opacity", "0.45")
        page.clock.run_for(25_000)
    finally:
        os.kill(exporter.process.pid, signal.SIGCONT)
    let_pass(page, 5)
    expect(alert).to_be_hidden()
    with page.expect_request(lambda request: "overview" in request.url):
        let_pass(page, 6)  # The answer that took so long has not slowed the next one.

    exporter.stop()
    let_pass(page, 5)
    expect(alert).to_contain_text("the connection failed")


def test_a_collection_that_hangs_is_marked_though_the_probe_answers(team, visit):
    page = visit(team.url)
    route, release = team.routes["/ui/overview.json"], threading.Event()
    hung = route._replace(respond=lambda request: release.wait(60) and route.respond(request))
    team.routes["/ui/overview.json"] = hung
    for _ in range(10):
        page.clock.fast_forward(1000)
        eventually(lambda: page.wait_for_timeout(5) or len(page.waiting) <= 1)
    expect(page.locator("#stale")).to_contain_text("These figures are old")
    release.set()
    expect(page.locator("#stale")).to_be_hidden()


def test_a_hidden_tab_asks_for_nothing_and_refreshes_as_it_comes_back(team, visit):
    page, asked = visit(team.url), []
    page.on("request", lambda request: asked.append(request.url))
    hide = """hidden => {
      Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
      document.dispatchEvent(new Event("visibilitychange"));
      return [document.body.className, document.getElementById("status").textContent];
    }"""
    page.evaluate(hide, True)
    team.add("n2", "lab/new")
    let_pass(page, 600, step=300)
    assert asked == []
    assert page.evaluate(hide, False) == ["stale", "Updated 10 min ago"]
    expect(names(page, "node")).to_have_text(["a-n1", "n1", "n2", "n10"])
    expect(page.locator("body")).to_have_class("")


def test_a_total_that_lacks_nodes_says_so_and_lists_them_all(team, visit):
    dark = [f"dark{number}" for number in range(7)]
    team.more = {"equipped_nodes": ("n1", *dark)}
    team.change("n10", memory_used_bytes=None)
    page = visit(team.url)
    expect(page.locator("#memory .value")).to_have_text(["≥ 320 GiB", "≥ 270 GiB", "≥ 95 GiB"])
    expect(page.locator("#cards .value").first).to_have_text("≥ 4")
    assert "at least: this sum lacks 7 nodes, 1 card" in meaning(page, page.locator(".tile.used"))
    page.locator(".tile.capacity").get_by_role("link", name="lacks 7 nodes").click()
    expect(names(page, "node")).to_have_text(dark)
    assert "no agent or exporter there" in meaning(page, cells(page, "node", "dark6").last)
    page.locator(".tile.used").get_by_role("link").click()
    expect(names(page, "node")).to_have_text([*dark, "n10"])


def test_methods_and_marks_are_explained_where_they_stand(serve, visit):
    page = visit(serve("--demo").url)
    estimate = meaning(page, cells(page, "consumer", "nlp/classify").nth(1))
    assert "an estimate" in estimate
    assert "16 GiB / 48 GiB" in estimate
    assert "has to itself" in meaning(page, cells(page, "consumer", "pretrain").last)
    assert "mean that leaves out 1 card" in meaning(page, page.locator("tr.node td").last)
    assert "cut into slices" in meaning(page, cells(page, "card", "GPU-simulated-2").last)
    part, tenant = cells(page, "partition", "3g.40gb").last, cells(page, "consumer", "detect").last
    expect(part).to_contain_text("of the slice")
    expect(tenant).to_contain_text("of the card")
    assert "100% is all of the slice" in meaning(page, part)
    assert "whole card" in meaning(page, tenant)
    for view in ("Nodes", "Tenants"):
        page.locator("#tabs").get_by_role("link", name=view).click()
        expect(page.locator("thead")).to_contain_text("Allocated")
        assert not re.search("request|reserv|held|holds", page.locator("body").inner_text(), re.I)


def test_it_refreshes_in_place_and_tells_unknown_from_0(serve, visit, npu, tmp_path):
    npu.page = chip(0, hbm_used_memory=0, utilization=0)
    exporter = serve("--node-name=n1", "--ascend.url", npu.url, "-f", save(tmp_path, npu_node(0)))
    page = visit(exporter.url)
    own = cells(page, "node", "n1")
    expect(own).to_have_text(["1 card", "", "64 GiB", "0", "0", "0%"])
    page.locator("tr.card .opener").focus()

    npu.status = 500
    save(tmp_path, npu_node(0), npu_pod("a", 0, 16384))
    refresh(page)
    cause = f"{npu.url}/metrics: HTTP 500"
    expect(page.locator("#problems")).to_contain_text(f"ascend is down: {cause}")
    expect(own).to_have_text(["1 card", "", "64 GiB", "16 GiB", "unknown", "unknown"])
    tenant = cells(page, "consumer", "team/a")
    expect(tenant).to_have_text(["16 GiB", "0fallback", "0%fallback"])
    expect(page.locator("tr.card .opener")).to_be_focused()
    reasons = page.locator(".unknown").evaluate_all("all => all.map((one) => one.title)")
    assert len(reasons) == 6
    assert all(cause in reason for reason in reasons)
    assert "does not mean that the tenant is idle" in meaning(page, tenant.last)
    expect(page.locator(".tile", has_text="Idle").get_by_role("link")).to_have_text("0")


def test_a_machine_with_no_cards_says_so(serve, visit):
    page = visit(serve("--source=ascend").url)
    expect(page.locator("#empty")).to_contain_text("No accelerators found")
    expect(page.locator("#empty")).to_contain_text("--ascend.url")
    expect(page.locator("#memory")).to_be_hidden()


def test_markup_stays_text_and_no_other_script_can_run(serve, visit, tmp_path):
    item = gpu_pod(MARKUP, "GPU-a", 1024)
    item["metadata"]["labels"]["team"] = MARKUP
    cluster = save(tmp_path, gpu_node("GPU-a"), item)
    url = serve("--node-name=n1", "-f", cluster, "--kubernetes.pod-labels=team").url
    page = visit(url)
    for view in ("Nodes", "Tenants"):
        page.locator("#tabs").get_by_role("link", name=view).click()
        page.get_by_role("searchbox").fill(MARKUP)
        expect(page.locator(".tag.label")).to_have_text(f"team={MARKUP}")
        expect(page.locator("img")).to_have_count(0)
    policy = page.request.get(url).headers["content-security-policy"]
    assert policy.startswith("default-src 'none'; script-src 'sha256-")
    assert "unsafe" not in policy


@pytest.mark.parametrize("path", ["/gpu", "/gpu/"])
def test_it_works_behind_a_path_prefix(team, visit, path):
    def forward(request):
        assert request.path.startswith("/gpu")
        request.reply(200, http_get(team.url + (request.path.removeprefix("/gpu") or "/")))

    with WebServer(forward) as proxy:
        page = visit(proxy.url + path)
        expect(page.get_by_role("link", name="Metrics")).to_have_attribute(
            "href", f"{proxy.url}/gpu/metrics"
        )


def test_it_follows_the_colour_scheme(team, visit):
    page = visit(team.url)
    for scheme, colour in (("light", "rgb(244, 246, 248)"), ("dark", "rgb(14, 19, 25)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)


def past_two_hours():
    """`lab/a` holds half a card at 25 %, and `=web/b` a quarter at 0."""
    # It ends in the middle of the last whole hour, so no column of the chart is too thin to tap.
    end = int(time.time() - account.T0) // 3600 * 3600 - 1753
    holders = account.Holder("lab/a", 0.5, 0.25), account.Holder("=web/b", 0.25, 0)
    return account.exporter(lambda _: account.reading(*holders), end - 7200, end, every=120)


def check_the_report(page):
    expect(page.locator("#report .value")).to_have_text(["1.5", "0.5", "0.5", "0.5"])
    expect(page.locator("tr.line th")).to_have_text(["lab", "=web", "unheld"])
    expect(cells(page, "line", "lab")).to_have_text(["1", "0.5", "0", "0", "unknown kWh"])
    expect(page.locator("figcaption b")).to_have_text(["0.75", "0.25", "0.25"])
    expect(page.locator("#report")).to_contain_text("PARTIAL")


def report_arrives(page):
    eventually(lambda: let_pass(page, 1) or "Adding up" not in page.locator("#report").inner_text())


def test_a_history_file_gives_a_report_a_chart_and_a_download(serve, visit, tmp_path):
    history = account.write_history(tmp_path / "history.db", past_two_hours())
    page = visit(serve("--source=ascend", "--history", history).url, **PHONE)
    page.get_by_role("link", name="Report").click()
    report_arrives(page)
    check_the_report(page)
    plot = page.locator("#plot").bounding_box()
    for kind, part in (("held", 0.75), ("busy", 0.25), ("unheld", 0.25)):
        height = page.locator(f"#plot .{kind}").first.bounding_box()["height"]
        assert height == pytest.approx(part * plot["height"], abs=2)
    assert page.evaluate(MISFITS) == []

    page.get_by_label("Period").select_option("Last 24 hours")
    report_arrives(page)
    page.get_by_label("Rows", exact=True).select_option("By pod")
    page.reload()
    report_arrives(page)
    expect(page.locator("tr.line th")).to_have_text(["lab/a", "=web/b", "unheld"])
    expect(page.get_by_label("Period")).to_have_value("24h")
    page.locator("#plot").tap(position={"x": 1, "y": 50})
    expect(page.locator("#plot > div").first).to_have_class("pointed")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    lines = download.value.path().read_text().splitlines()
    assert [line.split(",")[:4] for line in lines] == [
        ["namespace", "pod", "kind", "held_card_hours"],
        ["lab", "a", "tenant", "1.0"],
        ["'=web", "b", "tenant", "0.5"],
        ["", "", "unheld", "0.5"],
    ]


def test_prometheus_gives_the_same_report(serve, visit, tmp_path):
    scrapes = account.Scrapes()
    scrapes.add(past_two_hours())
    with account.prometheus_with(tmp_path, scrapes) as url:
        page = visit(serve("--cluster", "--prometheus", url).url + "/#view=report")
        report_arrives(page)
        check_the_report(page)
    page.get_by_label("Period").select_option("Last month")
    report_arrives(page)
    expect(page.locator("#report")).to_contain_text(f"There is no report: {url}")


def test_without_a_past_the_report_says_how_to_get_one(team, visit):
    page = visit(f"{team.url}/#view=report")
    expect(page.locator("#report")).to_contain_text("--history FILE")
    expect(page.locator("#list")).to_be_hidden()


def test_a_job_that_is_seen_in_part_is_not_idle(cluster, visit):
    for number, count in ("7", 4), ("8", None):
        cluster.add("n1", Tenant(hpc_job=number), 80, 0, card=number)
        cluster.jobs.append(Job(id=number, node="n1", node_count=count))
    page = visit(cluster.url + "/#view=tenants&only=idle")
    expect(page.locator("tr.tenant")).to_have_text([re.compile("job 8")])
