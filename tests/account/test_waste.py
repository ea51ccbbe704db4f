"""What `waste` advises, and when it will not."""

import pytest
from msgspec.structs import replace

from gpucollect import Job, Partition, Tenant
from gpucollect._vendors.sizes import smallest_piece
from support.account import GIB, HOUR, Holder, between, document, exporter, reading, write_history
from support.cli import run

END = 4 * HOUR


@pytest.fixture
def waste(tmp_path):
    def find(world, *more):
        path = write_history(tmp_path / "h", exporter(world, 0, END, every=120))
        arguments = "waste", "--history", path, *between(0, END), "--min-history=3h", *more
        find.text = run(*arguments).stdout
        return document(*arguments)["rows"]

    return find


def test_idle_holders_are_ranked_by_what_they_have_kept(waste):
    def world(second):
        return reading(
            Holder("a/small-long", 0.1, 0),
            Holder("a/large-short", 0.5, 0.4 * (second < 2 * HOUR), used=15 * GIB),
            Holder("a/just-now", 0.1, 0.1 * (second < END - 600), used=3 * GIB),
            *[Holder("a/gone", 0.2, 0, used=7 * GIB)] * (second < 3 * HOUR),
        )

    found = [(row["name"], row["idle_seconds"], row["card_hours"]) for row in waste(world)]
    assert found == [("a/large-short/main", 2 * HOUR, 1), ("a/small-long/main", END, 0.4)]


def test_prices_change_the_order_and_a_busy_card_is_kept(waste, tmp_path):
    def world(second):
        return [
            reading(Holder("a/two", 1, 0), card="1", model="T4"),
            reading(Holder("a/two", 1, 0.9), card="2", model="T4"),
            reading(Holder("a/dear", 0.5, 0), card="3"),
        ]

    (tmp_path / "prices").write_text("[card_hour]\nA100 = 4\nT4 = 0.5")
    rows = waste(world, f"--prices={tmp_path}/prices")
    assert [(row["name"], row["cost"], row["request"]) for row in rows] == [
        ("a/dear/main", 8, "no card"),
        ("a/two/main", 2, "1 of its 2 cards"),
    ]


@pytest.mark.parametrize(
    ("holder", "card", "advice"),
    [
        (Holder("a/p", 0.5, 0.3, used=5 * GIB), {}, "nvidia.com/gpumem=6144"),
        (
            Holder("a/p", 0.25, 0.1, used=7 * GIB, compute_ratio=0.8),
            {},
            "nvidia.com/gpumem=8704 nvidia.com/gpucores=15",
        ),
        (Holder("a/p", 1, 0.2, exclusive=True), {"model": "NVIDIA A100-PCIE-40GB"}, "MIG 2g.10gb"),
        (
            Holder("a/p", 1, 0.1, used=9 * GIB, exclusive=True),
            {"vendor": "ascend", "model": "910B3"},
            "template vir05_1c_16g (16384 MiB)",
        ),
    ],
)
def test_advice_is_in_the_schedulers_terms(waste, holder, card, advice):
    (row,) = waste(lambda _: reading(holder, **card))
    assert (row["kind"], row["request"]) == ("oversized", advice)


def test_a_large_slice_is_offered_a_smaller_one(waste):
    part = Partition(id="1", compute_ratio=4 / 7, memory_total_bytes=20 * GIB)
    holder = Holder("a/p", 0.5, 0.1, used=6 * GIB, partition="1", exclusive=True)
    (row,) = waste(lambda _: reading(holder, model="A100-SXM4-40GB", partitions=(part,)))
    assert row["request"] == "MIG 1g.10gb"


def test_a_slice_is_not_offered_its_own_profile(waste):
    part = Partition(id="1", compute_ratio=3 / 7, memory_total_bytes=int(19.5 * GIB))
    holder = Holder("a/p", 19.5 / 40, 0.1, used=12 * GIB, partition="1", exclusive=True)
    assert waste(lambda _: reading(holder, model="A100-SXM4-40GB", partitions=(part,))) == []


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("NVIDIA A30", "MIG 2g.12gb"),
        ("NVIDIA A800 40GB Active", "MIG 1g.10gb"),
        ("NVIDIA A100 80GB PCIe", "MIG 1g.10gb"),
        ("NVIDIA H100 80GB HBM3", "MIG 1g.10gb"),
        ("NVIDIA H800", "MIG 1g.10gb"),
        ("NVIDIA-H800-NVL", "MIG 1g.12gb"),
        ("NVIDIA H20", "MIG 1g.12gb"),
        ("NVIDIA GH200 480GB", "MIG 1g.12gb"),
        ("NVIDIA GH200 144G HBM3e", "MIG 1g.18gb"),
        ("NVIDIA H200 NVL", "MIG 1g.18gb"),
        ("NVIDIA B200", "MIG 1g.23gb"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "MIG 1g.24gb"),
        ("NVIDIA H20-3e", "7168 MiB and 10 % of the compute"),
        ("310P3-Ascend-V1", "template vir04 (12288 MiB)"),
        ("910A-Ascend-V1", "template vir08 (8738 MiB)"),
        ("910B4-Ascend-V1", "template vir05_1c_8g (8192 MiB)"),
        ("910B4-1-Ascend-V1", "template vir05_1c_16g (16384 MiB)"),
        ("Ascend910-Ascend-V1", "template vir05_1c_16g (16384 MiB)"),
    ],
)
def test_models_are_known_by_the_names_that_their_drivers_give(model, expected):
    vendor = "nvidia" if "NVIDIA" in model else "ascend"
    piece = smallest_piece(
        vendor, model, 7 * GIB, 0.1, reserves_compute=True, is_whole=False, is_partition=True
    )
    assert piece.request == expected


def test_a_workload_that_never_touched_its_card_needs_none(waste):
    (row,) = waste(lambda _: reading(Holder("a/p", 0.5, 0, used=0)), "--idle-for=1d")
    assert (row["request"], row["card_hours"]) == ("no card", 2)


def on_two_cards(second):
    holder = Holder("a/p", 1, 0.1, exclusive=True)
    return [reading(holder, card=name, model="A100-SXM4-40GB") for name in "12"]


def test_a_workload_is_sized_by_the_largest_peak_of_any_pod(waste):
    def world(second):
        used = 10 * GIB if second == HOUR else GIB
        return reading(
            Holder(f"a/web-{second // 7000}", 1, 0.1, used=used, pod={"workload": "web"})
        )

    (row,) = waste(world)
    assert (row["name"], row["peak_memory_bytes"]) == ("a/web/main", 10 * GIB)
    assert row["card_hours"] == pytest.approx(4 * (1 - 12 / 40))


@pytest.mark.parametrize(
    "card", [{"model": "A100-SXM4-40GB"}, {"vendor": "ascend", "model": "910B3"}]
)
def test_a_busy_holder_that_reserves_no_compute_is_offered_no_slice(waste, card):
    assert waste(lambda _: reading(Holder("a/p", 1, 0.95, used=3 * GIB), **card)) == []


def test_a_holders_cards_count_together_whatever_their_models(waste, tmp_path):
    def world(second):
        loads = {"L4": 0.9, "T4": 0, "A2": 0}
        return [reading(Holder("a/p", 1, loads[name]), card=name, model=name) for name in loads]

    (tmp_path / "prices").write_text("[card_hour]\nL4 = 9\nT4 = 2\nA2 = 1\nA200 = 5")
    (row,) = waste(world, f"--prices={tmp_path}/prices")
    assert (row["cards_held"], row["request"], row["cost"]) == (3, "1 of its 3 cards", 4 * (2 + 1))
    assert "No card took the price of A200." in waste.text


def test_a_peak_at_a_tenants_first_sample_counts(waste):
    def world(second):
        return reading(Holder("a/p", 0.5, 0.1, used=(9 if second == 0 else 2) * GIB))

    assert [row["peak_memory_bytes"] for row in waste(world)] == [9 * GIB]


@pytest.mark.parametrize(("before", "after", "hours"), [(1, 0.25, 3 * 0.9 + 0.15), (0.1, 1, 0.9)])
def test_what_would_have_been_free_follows_the_request(waste, before, after, hours):
    def world(second):
        name, share = ("old", before) if second < 3 * HOUR else ("new", after)
        return reading(Holder(f"a/{name}", share, 0.1, used=3.3 * GIB // 1, pod={"workload": "w"}))

    (row,) = waste(world)
    assert (row["request"], row["card_hours"]) == ("nvidia.com/gpumem=4096", pytest.approx(hours))


@pytest.mark.parametrize(("minutes", "idle"), [(6, []), (59, [61 * 60])])
def test_idle_time_after_the_period_does_not_count(waste, minutes, idle):
    def world(second):
        return reading(Holder("a/p", 0.5, 0.3 * (second < 2 * HOUR - 120), used=15 * GIB))

    rows = waste(world, *between(0, 2 * HOUR + 60 * minutes))
    assert [row["idle_seconds"] for row in rows] == idle


def on_two_models(second):
    holder = Holder("a/p", 0.5, 0.1)
    return [reading(holder, card=name, model=name) for name in ("L4", "T4")]


def estimated(second):
    found = reading(Holder("a/p", 0.5, 0.1))
    return replace(found, usage=(replace(found.usage[0], memory_method="proportional"),))


@pytest.mark.parametrize(
    ("world", "reason"),
    [
        (estimated, "its use is an estimate"),
        (on_two_models, "it runs on several models of card"),
        (on_two_cards, "several cards work together, as slices cannot"),
        (lambda s: reading(Holder("a/p", 0.5, 0.1 if s < HOUR else None)), "its use is not known"),
        (lambda s: reading(*[Holder("a/p", 0.5, 0.1)] * (s > 2 * HOUR)), "too little history"),
        (
            lambda s: reading(Holder("a/p", 0.5, 0.05, used=20 * GIB, compute_ratio=0.9)),
            "a peak is at its limit",
        ),
    ],
)
def test_no_advice_is_given_on_weak_evidence(waste, world, reason):
    (row,) = waste(world)
    assert (row["kind"], row["request"], row["card_hours"]) == ("no-advice", None, None)
    assert f"{reason}: a/p/main" in waste.text


def test_a_holder_that_uses_most_of_what_it_has_is_left_alone(waste):
    assert waste(lambda _: reading(Holder("a/p", 0.5, 0.4, used=15 * GIB, compute_ratio=0.5))) == []


def of_a_job(busy, node_count=None):
    holder = Holder("a/p", 1, busy, used=4 * GIB)
    holder.tenant = Tenant(hpc_job="7")
    return replace(reading(holder, model="L40S"), jobs=(Job(id="7", node_count=node_count),))


def test_a_batch_job_gets_no_advice_in_the_terms_of_kubernetes(waste):
    assert [row["request"] for row in waste(lambda _: of_a_job(0.1))] == ["5120 MiB"]


@pytest.mark.parametrize("busy", [0, 0.1])
def test_a_job_is_not_judged_by_one_of_its_nodes(waste, busy):
    (row,) = waste(lambda _: of_a_job(busy, node_count=4))
    assert (row["kind"], row["reason"]) == ("no-advice", "not all of its nodes are seen")


@pytest.mark.parametrize("suffix", "1234")
def test_the_largest_pod_stands_for_a_workload_whatever_its_name(waste, suffix):
    small = Holder(f"a/m{suffix}", 0.125, 0.05, used=4 * GIB, pod={"workload": "w"})
    large = Holder(f"a/w{suffix}", 0.75, 0.05, used=2 * GIB, pod={"workload": "w"})
    (row,) = waste(lambda _: reading(small, large))
    assert row["card_hours"] == pytest.approx(4 * (0.75 - 0.125))


def test_idle_hours_follow_a_share_that_grew(waste):
    (row,) = waste(lambda second: reading(Holder("a/p", 0.25 if second < 3 * HOUR else 1, 0)))
    assert row["card_hours"] == pytest.approx(3 * 0.25 + 1)


def test_a_jobs_pod_is_judged_by_itself(waste):
    holder = Holder("a/p", 1, 0)
    holder.tenant = replace(holder.tenant, hpc_job="7")
    found = replace(reading(holder), jobs=(Job(id="7", node_count=2),))
    assert [row["kind"] for row in waste(lambda _: found)] == ["idle"]
