"""The expected orders are what `sort.Sort` of Go 1.26 gave for these keys."""

from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackfit_server.sdl.go_sort import go_sorted


def order(keys):
    return go_sorted(list(range(len(keys))), keys.__getitem__)


@pytest.mark.parametrize(
    ("keys", "digest"),
    [
        ([n % 2 for n in range(14)], "5cdb1c189f9659b2"),
        ([n * n % 7 for n in range(60)], "062a16bbee3eecf8"),
        ([(80 - n) // 3 for n in range(80)], "79a692c539d72df9"),
        ([0 if n == 40 else n // 4 for n in range(70)], "78cf48903a543f8c"),
        ([min(n, 200 - n) // 2 for n in range(200)], "b19505697da296d0"),
    ],
    ids=["short", "few values", "descending", "nearly sorted", "bad pivots"],
)
def test_ties_fall_as_in_go(keys, digest):
    assert sha256(bytes(order(keys))).hexdigest().startswith(digest)


def test_ties_fall_as_in_go_when_it_turns_to_heapsort():
    keys = "30 31 32 30 9 32 30 0 32 2 4 32 6 8 1 30 11 32 30 10 3 30 31 32 30 31 7 5 31 32"
    tied = [15, 21, 0, 3, 6, 24, 18, 25, 22, 1, 28, 23, 8, 2, 29, 17, 5, 11]
    assert order([int(key) for key in keys.split()])[12:] == tied


@given(st.lists(st.integers(0, 9), min_size=10, max_size=150))
def test_it_sorts(keys):
    indexes = order(keys)
    assert sorted(indexes) == list(range(len(keys)))
    assert [keys[index] for index in indexes] == sorted(keys)
