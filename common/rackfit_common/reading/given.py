"""A document as a program hands it over: a path, a file's bytes, or parsed values."""

import json
import os
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any

from rackfit_common import limits
from rackfit_common.errors import InvalidRequestError
from rackfit_common.reading.text_files import decode_text, display_name, read_text


def text_of(given: Any, name: str, limit: int = limits.FILE_BYTES) -> tuple[str, str]:
    """Its text, and what errors call it: the file's name, or else `name`."""
    if isinstance(given, os.PathLike):
        path = Path(os.fsdecode(given)).expanduser()
        return read_text(path, limit), display_name(path)
    if isinstance(given, bytes | bytearray):
        return decode_text(given, name, limit), name
    if not isinstance(given, Mapping | list | tuple):
        raise InvalidRequestError.at(name, f"it cannot be of the type {type(given).__name__}")
    try:
        data = json.dumps(given, ensure_ascii=False, default=_as_json).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequestError.at(name, f"it is not plain data: {error}") from None
    return decode_text(data, name, limit), name


def _as_json(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    # YAML libraries read a timestamp as one.
    if isinstance(value, date):
        return value.isoformat()
    raise TypeError(f"it holds a {type(value).__name__}")
