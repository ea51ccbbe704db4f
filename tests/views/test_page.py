"""The page at /, in real Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from support.cli import http_get
from support.cluster import gpu_node, gpu_pod, npu_node, npu_pod, save
from support.npu import chip
from support.programs import require
from support.web import WebServer

MARKUP = '<img src=x onerror="window.ran=1"></script>'
OFFLINE = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require("chromium"), args=OFFLINE)


@pytest.fixture
def visit(browser):
    pages, faults = [], []

    def open_page(url, **options):
        page = browser.new_page(**options)
        pages.append(page)
        page.on("pageerror", faults.append)
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        page.on("request", lambda r: r.url.startswith(url) or faults.append(r.url))
        page.clock.install()
        page.goto(url)
        expect(page.locator("#status")).to_contain_text("Updated")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert faults == []


def cells(page, kind, text):
    return page.locator(f"tr.{kind}", has_text=text).locator("td")


def test_a_node_opens_into_cards_and_a_card_into_consumers_by_keyboard(serve, visit):
    page = visit(serve("--demo", "--cluster").url)
    # Two nodes of 528 GiB and two of 400, one of 128 and one of 160.
    expect(page.locator("#memory dd").first).to_have_text("2.09 TiB")
    for _ in range(3 + 7 + 1):  # Past the links, the search box and the headings.
        page.keyboard.press("Tab")
    for key in ("Enter", "Tab", "Space"):
        page.keyboard.press(key)
    own = cells(page, "consumer", "nlp/classify-0/infer")
    expect(own.nth(0)).to_have_text("16 GiB")
    expect(own.nth(1)).to_have_text("proportional9.8 GiB")


def test_the_table_sorts_and_finds_and_copes_with_500_nodes(serve, visit):
    page = visit(serve("--demo", "--cluster", "--demo.nodes=500", "--cache-seconds=60").url)
    names = page.locator("tr.node th")
    expect(names).to_have_count(500)
    expect(names.nth(10)).to_have_text("demo-10")
    expect(page.locator("tr.card")).to_have_count(0)
    for first in ("demo-0", "demo-2"):
        page.get_by_role("button", name="Capacity").click()
        expect(names.first).to_have_text(first)
    page.get_by_role("searchbox").fill("notebook-499")
    expect(page.locator("tr.consumer th")).to_have_text(["research/notebook-499/jupyter"])


def test_it_refreshes_in_place_and_tells_unknown_from_0(serve, visit, npu, tmp_path):
    npu.page = chip(0, hbm_used_memory=0, utilization=0)
    exporter = serve("--node-name=n1", "--ascend.url", npu.url, "-f", save(tmp_path, npu_node(0)))
    page = visit(exporter.url)
    expect(cells(page, "node", "n1")).to_have_text(["1", "", "64 GiB", "0", "0", "0%"])
    page.locator("tr.card button").focus()

    npu.status = 500
    save(tmp_path, npu_node(0), npu_pod("a", 0, 16384))
    page.clock.fast_forward(60_000)
    expect(page.locator("#problems")).to_contain_text(
        f"ascend is down: {npu.url}/metrics: HTTP 500"
    )
    expect(cells(page, "node", "n1")).to_have_text(
        ["1", "", "64 GiB", "16 GiB", "unknown", "unknown"]
    )
    expect(cells(page, "consumer", "team/a")).to_have_text(["16 GiB", "fallback0", "fallback0%"])
    expect(page.locator("tr.card button")).to_be_focused()

    exporter.stop()
    page.clock.fast_forward(60_000)
    expect(page.get_by_role("alert")).to_contain_text("These figures are old")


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
    expect(page.locator(".tag.label")).to_have_text(f"team={MARKUP}")
    expect(page.locator("img")).to_have_count(0)
    policy = page.request.get(url).headers["content-security-policy"]
    assert policy.startswith("default-src 'none'; script-src 'sha256-")
    assert "unsafe" not in policy


@pytest.mark.parametrize("path", ["/gpu", "/gpu/"])
def test_it_works_behind_a_path_prefix(serve, visit, path):
    exporter = serve("--demo")

    def forward(request):
        assert request.path.startswith("/gpu")
        request.reply(200, http_get(exporter.url + (request.path.removeprefix("/gpu") or "/")))

    with WebServer(forward) as proxy:
        page = visit(proxy.url + path)
        expect(page.get_by_role("link", name="Metrics")).to_have_attribute(
            "href", f"{proxy.url}/gpu/metrics"
        )


def test_it_follows_the_colour_scheme(serve, visit):
    url = serve("--demo").url
    for scheme, colour in (("light", "rgb(244, 246, 248)"), ("dark", "rgb(14, 19, 25)")):
        expect(visit(url, color_scheme=scheme).locator("body")).to_have_css(
            "background-color", colour
        )
