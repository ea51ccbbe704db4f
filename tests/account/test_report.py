"""`report` as its reader meets it: levels, prices, dates and formats."""

import csv
import io
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from gpucollect import Allocation, Job, Tenant
from gpucollect._report.period import days_of, parse_duration, parse_moment, parse_period
from gpucollect._report.prices import Prices
from support.account import (
    HOUR,
    Holder,
    between,
    column,
    document,
    exporter,
    reading,
    write_history,
)
from support.cli import run

NOW = datetime(2026, 12, 5, 10, 30, tzinfo=UTC)
PRICES = 'currency = "EUR"\nkwh = 0.5\n[card_hour]\nnvidia = 1\na100 = 4\n'


def three_cards(second):
    quarters = [
        Holder(f"{namespace}/p{number}", 0.25, 0.1, pod={"labels": {"app.io/team": team}})
        for number, (namespace, team) in enumerate(
            zip("aabb", ("=1+1", "x", "x", "x"), strict=True)
        )
    ]
    job = Allocation(device_id="GPU-b", tenant=Tenant(hpc_job="9"), compute_ratio=0.5)
    return [
        reading(*quarters, model="NVIDIA A100-SXM4-40GB", power_watts=400),
        replace(
            reading(card="GPU-b", model="NVIDIA A10", power_watts=100),
            allocations=(job,),
            jobs=(Job(id="9", known_as="4_7", user="u1", account="physics"),),
        ),
        reading(Holder("a/npu", 0.5), card="npu", vendor="ascend", model="910B3"),
    ]


@pytest.fixture(scope="module")
def hour(tmp_path_factory):
    path = write_history(tmp_path_factory.mktemp("history") / "h", exporter(three_cards, 0, HOUR))
    return "report", "--history", path, *between(0, HOUR)


def priced(tmp_path, text, encoding="utf-8"):
    (tmp_path / "prices.toml").write_bytes(text.encode(encoding))
    return f"--prices={tmp_path}/prices.toml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_cost_adds_up_to_what_the_priced_cards_cost(hour, tmp_path, encoding):
    prices = priced(tmp_path, PRICES.replace("\n", "\r\n"), encoding)
    found = document(*hour, "--by=pod", prices)
    assert column(found, "pod", "cost", 1) == {
        **{f"p{number}": 1 + 0.05 for number in range(4)},
        "tenant": 0.5 + 0.025,
        "npu": None,
        "unheld": 0.5 + 0.025,
    }
    assert (found["currency"], found["coverage"]["unpriced"]) == ("EUR", ["910B3"])
    assert sum(row["held_card_hours"] for row in found["rows"]) == 3


def test_the_table_marks_a_sum_that_lacks_a_part(hour, tmp_path):
    assert run(*hour, priced(tmp_path, PRICES + "h100 = 9\n")).stdout.splitlines() == [
        "Card-hours from 2025-03-01 00:00 to 2025-03-01 01:00 UTC",
        "",
        "NAMESPACE  ACCOUNT  USER  HELD  BUSY  IDLE  UNKNOWN     KWH  COST EUR",
        "a          -        -     1.00  0.20  0.50     0.00  >=0.20    >=2.10",
        "b          -        -     0.50  0.20  0.00     0.00    0.20      2.10",
        "-          physics  u1    0.50  0.00  0.00     0.50    0.05      0.53",
        "(unheld)   -        -     1.00     -     -        -  >=0.05    >=0.53",
        "TOTAL                     3.00  0.40  0.50     0.50  >=0.50    >=5.25",
        "",
        "Saw 100 % of the period on 3 cards.",
        "Use is an estimate for 0 % of the hours that tenants held.",
        "No energy figure for 33.3 % of the hours seen, on 910B3.",
        "No price for 910B3, so those hours have no cost.",
        "No card took the price of h100.",
    ]


@pytest.mark.parametrize(
    ("key", "vendor", "model", "fits"),
    [
        ("Ascend 910B3", "ascend", "910B3-Ascend-V1", True),
        ("Ascend910B3", "ascend", "910B3", True),
        ("910b3", "ascend", "Ascend910B3", True),
        ("NVIDIA T4", "nvidia", "Tesla T4", True),
        ("NVIDIA", "nvidia", None, True),
        ("A10", "nvidia", "NVIDIA A100-SXM4-40GB", False),
        ("nvidia", "ascend", "910B3", False),
        ("-", "nvidia", "Tesla T4", False),
    ],
)
def test_a_price_finds_its_model_with_or_without_the_vendor(key, vendor, model, fits):
    assert Prices(card_hour={key: 1}).key_for(vendor, model) == (key if fits else None)


def test_a_cost_without_its_energy_is_a_lower_bound(hour, tmp_path):
    prices = "[card_hour]\nascend = 2\nnvidia = 1\na10 = 1\na100 = 1"
    for kwh, total in ("", " 4.00"), ("kwh = 1\n", " >=4.50"):
        text = run(*hour, priced(tmp_path, kwh + prices)).stdout
        assert f"{total}\n\nSaw" in text
        assert "No card took" not in text


def test_a_period_that_has_not_ended_says_so(hour):
    assert "is still to come" in run(*hour, "--to=2999-01").stderr
    assert not run(*hour).stderr


@pytest.mark.parametrize(
    ("level", "expected"),
    [
        ("job", {"4_7": 0.5, "tenant": 1.5, "unheld": 1}),
        ("label:app.io/team", {"=1+1": 0.25, "x": 0.75, "tenant": 1, "unheld": 1}),
    ],
)
def test_levels(hour, level, expected):
    assert column(document(*hour, "--by", level), level, times=1) == expected


def test_csv_is_only_rows_and_its_text_is_inert(hour):
    result = run(*hour, "--by=label:app.io/team", "-o", "csv")
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert [row["label:app.io/team"] for row in rows] == ["", "x", "'=1+1", ""]
    assert "Saw 100 %" in result.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[card_hour]\na100 = -1", ">= 0"),
        ("[card_hour]\na100 = nan", "a100 is nan"),
        ('[card_hour]\na100 = "2,50"', "a100 is '2,50'; a price is a number"),
        ("[models]\na100 = 1", "unknown field `models`"),
        ("[card_hour]\na100 = 1\nkwh = 0.1", "kwh must stand above"),
        ('currency = "EUR"', "it has no price"),
        ("a100: 1", "line 1"),
        ("[card_hour]\na100 = 1\n40gb = 2", "both 'a100' and '40gb' fit"),
    ],
)
def test_a_mistake_in_the_prices_is_named(hour, tmp_path, text, cause):
    result = run(*hour, priced(tmp_path, text), status=1 if "both" in cause else 2)
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        *((text, "2026-11-01T00:00+00:00") for text in ("2026-11", "2026/11/1", "20261101")),
        *(
            (text, "2026-11-01T00:00+00:00")
            for text in ("Nov 2026", "1 november 2026", "1793491200")
        ),
        (" Nov 1, 2026 9:05 pm ", "2026-11-01T21:05+00:00"),
        ("2026-11-01t09:00:30.25z", "2026-11-01T09:00:30+00:00"),
        ("2026-11-01T09:00-0500", "2026-11-01T09:00-05:00"),
        ("2026-11-01 09:00 UTC+5:30", "2026-11-01T09:00+05:30"),
        ("2026-11-01+08:00", "2026-11-01T00:00+08:00"),
        ("2026-11-01-05:00", "2026-11-01T00:00-05:00"),
        ("2026-11 -05", "2026-11-01T00:00-05:00"),
        ("2026-07-01 europe/berlin", "2026-07-01T00:00+02:00"),
        ("Yesterday", "2026-12-04T00:00+00:00"),
    ],
)
def test_dates_as_people_type_them(text, meant):
    assert parse_moment(text, NOW).isoformat() == datetime.fromisoformat(meant).isoformat()


def test_durations_and_the_period_that_they_make():
    assert list(map(parse_duration, ("30d", "1h30m", "2 Weeks", "1.5D"))) == [
        *(2_592_000, 5400, 1_209_600, 129_600)
    ]
    period = parse_period(None, "2026-10-25 Europe/Berlin", "2026-10-26", NOW, "30d")
    assert [(day, (end - start) / HOUR) for day, start, end in days_of(period)] == [
        ("2026-10-25", 25)
    ]
    for offset, hours in ("+02:00", 3), ("+01:00", 2):  # That night has 02:30 twice.
        start = f"2026-10-25 02:30{offset} Europe/Berlin"
        assert parse_period(None, start, "2026-10-25 04:30", NOW, "30d").seconds == hours * HOUR
    assert parse_period(None, "2026-12", "2027-01", NOW, "30d").end == NOW
    assert parse_period("2d", None, "2026-12", NOW, "30d").start.isoformat()[:10] == "2026-11-29"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--from=01/11/2026", "could be read in two ways"),
        ("--from=2026-02-30", "is not a date such as"),
        ("--from=2026-01-01T09:00CET", "CET is a short name"),
        ("--from=2999-01", "still to come"),
        ("--from=2025-11 --to=2025-11", "all of November is"),
        ("--since=30", "not a duration"),
        ("--since=1M", "months differ"),
        ("--since=1d --from=2025-01", "not both"),
        ("--by=team", "unknown level 'team'"),
        ("--history=h", "only one of"),
        ("--node-name=n", "would change nothing"),
    ],
)
def test_a_mistake_on_the_command_line_is_named(arguments, cause):
    assert cause in run("report", "--demo", *arguments.split(), status=2).stderr


def test_the_simulated_month_adds_up():
    found = document("report", "--demo", "--since=45d")
    assert sum(row["held_card_hours"] for row in found["rows"]) == pytest.approx(8 * 720)
    assert found["coverage"]["ratio"] == pytest.approx(2 / 3, abs=1e-6)
    kwh = sum(row["energy_kwh"] for row in found["rows"])
    assert sum(r["cost"] for r in found["rows"]) == pytest.approx(720 * (12 + 2.8) + 0.12 * kwh)
    assert {row["kind"] for row in found["rows"]} == {"tenant", "unheld", "unknown"}
