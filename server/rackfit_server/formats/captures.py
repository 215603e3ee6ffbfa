"""The JSON inside what people capture from a terminal."""

import json
import re

from rackfit._errors import InvalidRequestError

_LOG_DUMP = re.compile(r"cluster resources[^\n]{0,500}?dump=(?:\x1b\[[0-9;]*m)*")
_GRPCURL_END = re.compile(r"ERROR:\s+Code: \w+\s+Message: [^\n]*\s*\Z|\^C\s*\Z")


def without_grpcurl_ending(text: str) -> str:
    """A captured stream, less the status that `-max-time` or an interrupt leaves at its end."""
    ending = _GRPCURL_END.search(text, max(len(text) - 2000, 0))
    return text[: ending.start()] if ending else text


def last_log_dump(text: str, filename: str) -> str | None:
    """The JSON of the last `cluster resources dump=` line of a provider's log, if it has one."""
    start = max((match.end() for match in _LOG_DUMP.finditer(text)), default=None)
    if start is None:
        return None
    rest = text[start:]
    decoder = json.JSONDecoder()
    try:
        # A logger quotes the dump alone, or the whole message, or nothing.
        if rest.startswith(('"', '{\\"')):
            rest = decoder.raw_decode('"' + rest.removeprefix('"'))[0]
        return rest[: decoder.raw_decode(rest)[1]]
    except (ValueError, RecursionError):
        line = text.count("\n", 0, start) + 1
        raise InvalidRequestError.at(
            f"{filename}:{line}", "the dump on this log line is cut short or is not JSON"
        ) from None
