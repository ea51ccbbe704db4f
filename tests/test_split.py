from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpucollect import Share, split_by_memory

allocations = st.dictionaries(st.integers(), st.integers(0, 2**50), min_size=1, max_size=20)


def test_the_worked_example():
    allocated = {"a": 16 << 30, "b": 32 << 30}
    assert split_by_memory(allocated, memory_bytes=30000 << 20, utilization_ratio=0.6) == {
        "a": Share(memory_bytes=10485760000, utilization_ratio=0.2),
        "b": Share(memory_bytes=20971520000, utilization_ratio=0.4),
    }


@given(allocations.filter(lambda a: any(a.values())), st.integers(0, 2**63), st.floats(0, 1))
def test_shares_are_never_negative_and_add_up(allocated, used, busy):
    shares = split_by_memory(allocated, memory_bytes=used, utilization_ratio=busy)
    assert sum(share.memory_bytes for share in shares.values()) == used
    assert sum(share.utilization_ratio for share in shares.values()) == pytest.approx(busy)
    for key, share in shares.items():
        exact = Fraction(allocated[key], sum(allocated.values()))
        assert share.memory_bytes >= 0
        assert abs(share.memory_bytes - exact * used) < 1
        assert share.utilization_ratio == pytest.approx(float(exact) * busy)


def test_a_sum_of_zero_gives_zeros():
    shares = split_by_memory({"a": 0, "b": 0}, memory_bytes=100, utilization_ratio=0.5)
    assert list(shares.values()) == [Share(memory_bytes=0, utilization_ratio=0)] * 2
    assert split_by_memory({}, memory_bytes=100) == {}


def test_unknown_stays_unknown():
    share = split_by_memory({"a": 1}, memory_bytes=None, utilization_ratio=0.5)["a"]
    assert share == Share(memory_bytes=None, utilization_ratio=0.5)


@pytest.mark.parametrize(
    ("allocated", "figures", "named"),
    [
        ({"a": -1}, {}, "'a'"),
        ({"a": None}, {}, "'a'"),
        ({"a": 1}, {"utilization_ratio": 60}, "from 0 to 1"),
        ({"a": 1}, {"memory_bytes": -5}, "memory_bytes"),
        ({"a": 1}, {"utilization_ratio": float("nan")}, "utilization_ratio"),
    ],
)
def test_impossible_input_is_refused_by_name(allocated, figures, named):
    with pytest.raises(ValueError, match=named):
        split_by_memory(allocated, **figures)


def test_fractional_allocations_keep_their_proportions():
    shares = split_by_memory({"a": 0.25, "b": 0.75}, memory_bytes=100, utilization_ratio=0.8)
    assert [(s.memory_bytes, s.utilization_ratio) for s in shares.values()] == [
        (25, 0.2),
        (75, 0.6),
    ]
