"""Keys as people and tools spell them."""

import difflib
from collections.abc import Iterable
from functools import lru_cache

_SEPARATORS = str.maketrans("", "", "_- ")


@lru_cache(maxsize=4096)
def fold(key: str) -> str:
    """One form for `model_id`, `modelId`, `Model-ID` and `modelid`."""
    return key.lower().translate(_SEPARATORS)


def resembling(key: str, names: Iterable[str]) -> str | None:
    """The name that a key is most likely a slip for, if any."""
    folded = fold(key[:100])
    by_fold = {fold(name): name for name in names}
    # Two swapped letters change too much of a short word for difflib.
    swapped = [name for name in by_fold if sorted(name) == sorted(folded)]
    close = swapped or difflib.get_close_matches(folded, by_fold, n=1, cutoff=0.75)
    return by_fold[close[0]] if close else None


def unknown_key(key: str, names: Iterable[str]) -> str:
    """The complaint about a key that is none of `names`."""
    names = list(names)
    meant = resembling(key, names)
    hint = f"did you mean {meant!r}?" if meant else f"expected {', '.join(names)}"
    return f"unknown key {key[:80]!r}; {hint}"
