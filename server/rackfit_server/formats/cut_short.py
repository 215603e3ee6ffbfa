"""Spotting YAML that is half written and still parses, by its last good version."""

import re

from rackfit_server.formats.documents import is_json

_VALUE = re.compile(r":[ \t\r].*")
_COMMENT_OR_BLANK = re.compile(r"^[ \t\r]*(?:#.*)?\n", re.MULTILINE)
_FIRST_ITEM = re.compile(r"^ *- ", re.MULTILINE)
_TOP_KEY = re.compile(r"^\w", re.MULTILINE)


def outline(text: str) -> str:
    """A YAML file's keys and indentation. Empty for JSON, which never parses when cut short."""
    return "" if is_json(text) else _VALUE.sub(":", _COMMENT_OR_BLANK.sub("", text))


def looks_cut_short(new: str, old: str) -> bool:
    """Whether the outline `new` seems to be only the start of a file that had the outline `old`.

    Whole entries taken off the end of the outermost list pass, as that is how a node is removed.
    A file that has once ended with YAML's `...` line must always do so, which leaves no doubt.
    """
    if not new or not old or _has_end_mark(new):
        return False
    if _has_end_mark(old) or (old.endswith("\n") and not new.endswith("\n")):
        return True
    if not old.startswith(new):
        return False
    dropped = old[len(new) :].lstrip("\n")
    item = _FIRST_ITEM.search(new)
    if dropped.startswith("---") or not dropped:
        return False
    return not (item and dropped.startswith(item[0])) or bool(_TOP_KEY.search(dropped))


def _has_end_mark(text: str) -> bool:
    return text.rstrip().endswith("\n...")
