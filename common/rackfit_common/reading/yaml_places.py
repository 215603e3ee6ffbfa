"""Where each mapping and list of a YAML document was written, and each item in it.

This is a second pass over text that `yaml_tree` has accepted, made only when there is something to
report. Noting places in the first pass would slow every file and hold several times the memory.
"""

from typing import Any, NamedTuple

from yaml import AliasEvent, CollectionEndEvent, CollectionStartEvent, DocumentEndEvent, NodeEvent
from yaml._yaml import CParser


class Written(NamedTuple):
    """A mapping or a list as it stands in the text, in the parser's marks."""

    start: Any
    children: list[Any]
    """In a mapping, keys and values by turns."""
    keys: dict[str, list[int]]
    """In a mapping, where each key is among the children, as often as it is there."""


def find_places(data: bytes, document: int) -> list[Written]:
    """The mappings and lists of one document, in the order they open. Empty documents count."""
    next_event: Any = CParser(data).get_event
    for _ in range(document):
        while not isinstance(next_event(), DocumentEndEvent):
            pass
    found: list[Written] = []
    open_now: list[Written] = []
    anchored: dict[str | None, str] = {}
    while not isinstance(event := next_event(), DocumentEndEvent):
        if isinstance(event, CollectionEndEvent):
            open_now.pop()
        elif isinstance(event, NodeEvent):
            if not isinstance(event, AliasEvent):
                anchored[event.anchor] = getattr(event, "value", "")
            if open_now:
                _, children, keys = open_now[-1]
                if not len(children) % 2:
                    keys.setdefault(anchored[event.anchor], []).append(len(children))
                children.append(event.start_mark)
            if isinstance(event, CollectionStartEvent):
                found.append(Written(event.start_mark, [], {}))
                open_now.append(found[-1])
    return found
