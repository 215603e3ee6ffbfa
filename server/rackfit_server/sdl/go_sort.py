"""The order that Go's `sort.Sort` leaves equal items in.

That sort is a pattern-defeating quicksort, which is not stable above 12 items. Expose entries that
tie are hashed in the order it leaves them, so this makes the same swaps.
"""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_STABLE_UP_TO = 12
_LONG = 50


def go_sorted(items: list[T], key: Callable[[T], Any]) -> list[T]:
    """Like `sorted`, with ties where Go would put them."""
    ordered = sorted(items, key=key)
    if len(items) <= _STABLE_UP_TO:
        return ordered
    keys = [key(item) for item in items]
    if keys == [key(item) for item in ordered]:
        return ordered
    sorter = _Sorter(keys)
    sorter.sort(0, len(items), len(items).bit_length())
    return [items[index] for index in sorter.order]


class _Sorter:
    """Ranges are half open. `order` follows each swap of `keys`."""

    def __init__(self, keys: list[Any]) -> None:
        self.keys = keys
        self.order = list(range(len(keys)))

    def swap(self, one: int, other: int) -> None:
        for items in (self.keys, self.order):
            items[one], items[other] = items[other], items[one]

    def sort(self, start: int, end: int, patience: int) -> None:
        keys = self.keys
        balanced = untouched = True
        while end - start > _STABLE_UP_TO:
            if not patience:
                self.heapsort(start, end)
                return
            if not balanced:
                self.scatter(start, end)
                patience -= 1
            pivot, inversions = self.pick_pivot(start, end)
            descending = inversions == 12
            if descending:
                for items in (keys, self.order):
                    items[start:end] = items[start:end][::-1]
                pivot = start + end - 1 - pivot
            ascending = descending or not inversions
            if balanced and untouched and ascending and self.mend(start, end):
                return
            self.swap(start, pivot)
            if start and keys[start - 1] >= keys[start]:
                start = self.partition(start, end, equals_go_left=True)[0]
                continue
            right, untouched = self.partition(start, end, equals_go_left=False)
            middle = right - 1
            self.swap(start, middle)
            balanced = min(middle - start, end - middle) >= (end - start) // 8
            if middle - start < end - middle:
                self.sort(start, middle, patience)
                start = right
            else:
                self.sort(right, end, patience)
                end = middle
        for index in range(start + 1, end):
            self.sink(index, start)

    def sink(self, index: int, floor: int) -> None:
        while index > floor and self.keys[index] < self.keys[index - 1]:
            self.swap(index, index - 1)
            index -= 1

    def pick_pivot(self, start: int, end: int) -> tuple[int, int]:
        """A median of samples, and how many pairs of them were out of order."""
        inversions = 0

        def median(*indexes: int) -> int:
            nonlocal inversions
            three = list(indexes)
            for at in (0, 1, 0):
                if self.keys[three[at + 1]] < self.keys[three[at]]:
                    three[at], three[at + 1] = three[at + 1], three[at]
                    inversions += 1
            return three[1]

        samples = [start + (end - start) // 4 * quarter for quarter in (1, 2, 3)]
        if end - start >= _LONG:
            samples = [median(at - 1, at, at + 1) for at in samples]
        pivot = median(*samples)
        return pivot, inversions

    def mend(self, start: int, end: int) -> bool:
        """Move a few stray items into place, and say whether that sorted the range."""
        keys = self.keys
        index = start + 1
        for _ in range(5):
            while index < end and keys[index] >= keys[index - 1]:
                index += 1
            if index == end or end - start < _LONG:
                return index == end
            self.swap(index, index - 1)
            if index - start >= 2:
                self.sink(index - 1, 0)
            rising = index + 1
            while rising < end and keys[rising] < keys[rising - 1]:
                self.swap(rising, rising - 1)
                rising += 1
        return False

    def partition(self, start: int, end: int, equals_go_left: bool) -> tuple[int, bool]:
        """Split round the first item: where the right part starts, and whether nothing moved."""
        keys, pivot = self.keys, self.keys[start]
        goes_left = pivot.__ge__ if equals_go_left else pivot.__gt__
        left, right, untouched = start + 1, end - 1, True
        while True:
            while left <= right and goes_left(keys[left]):
                left += 1
            while left <= right and not goes_left(keys[right]):
                right -= 1
            if left > right:
                return left, untouched
            self.swap(left, right)
            left, right, untouched = left + 1, right - 1, False

    def scatter(self, start: int, end: int) -> None:
        """Swap three items in the middle with ones that a xorshift generator picks."""
        length = state = end - start
        for offset in (-1, 0, 1):
            state ^= (state << 13) % 2**64
            state ^= state >> 7
            state ^= (state << 17) % 2**64
            other = state % (1 << length.bit_length()) % length
            self.swap(start + length // 4 * 2 + offset, start + other)

    def heapsort(self, start: int, end: int) -> None:
        keys = self.keys

        def sift(root: int, size: int) -> None:
            while (child := 2 * root + 1) < size:
                if child + 1 < size and keys[start + child] < keys[start + child + 1]:
                    child += 1
                if keys[start + root] >= keys[start + child]:
                    return
                self.swap(start + root, start + child)
                root = child

        for root in range((end - start - 1) // 2, -1, -1):
            sift(root, end - start)
        for size in range(end - start - 1, -1, -1):
            self.swap(start, start + size)
            sift(0, size)
