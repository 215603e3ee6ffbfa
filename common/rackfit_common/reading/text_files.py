"""A file, or standard input, as text."""

import gzip
import io
import json
import re
import sys
import zlib
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO

from rackfit_common import limits
from rackfit_common.errors import InvalidRequestError

_TOKEN_BYTES = 2**16
_GZIP_MARK = b"\x1f\x8b"


def display_name(path: str | Path) -> str:
    """What errors call a file."""
    return "<stdin>" if str(path) == "-" else str(path)


def is_pipe(path: Path) -> bool:
    """It can be read only once."""
    return str(path) == "-" or path.is_fifo() or path.is_char_device()


def version_of(path: Path) -> tuple[int, ...]:
    """What changes when a file does. A pipe never changes. Raises OSError."""
    if is_pipe(path):
        return ()
    found = path.stat()
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def read_text(path: str | Path, limit: int = limits.FILE_BYTES) -> str:
    """The text of a Unicode file, gzipped or not, or of standard input for `-`.

    It may have `limit` bytes once it is unpacked.
    """
    name = display_name(path)
    if str(path) == "-" and sys.stdin is None:
        raise InvalidRequestError.at(name, "cannot be read: it is closed")
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else Path(path).open("rb") as file:
            oversized = str(path) != "-" and Path(path).stat().st_size > limit
            data = None if oversized else _read_at_most(file, limit)
    except OSError as error:
        raise InvalidRequestError.at(name, f"cannot be read: {error.strerror}") from error
    return decode_text(data, name, limit)


def decode_text(data: bytes | bytearray | None, name: str, limit: int) -> str:
    """The text of a file's bytes. None stands for too many to read."""
    try:
        if data and data.startswith(_GZIP_MARK):
            data = _read_at_most(gzip.GzipFile(fileobj=io.BytesIO(data)), limit)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise InvalidRequestError.at(name, "the gzip file is cut short or damaged") from None
    if data is None or len(data) > limit:
        raise InvalidRequestError.at(name, f"the file is over the limit of {limit:,} bytes")
    try:
        # Windows PowerShell's `>` writes UTF-16.
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidRequestError.at(
            f"{name}:{line}", "not UTF-8 text; unpack it or save it as UTF-8"
        ) from None


def _read_at_most(file: BinaryIO | gzip.GzipFile, limit: int) -> bytearray | None:
    # A pipe has no size to ask for, and `read(limit)` would set that much memory aside.
    data = bytearray()
    while chunk := file.read(2**20):
        data += chunk
        if len(data) > limit:
            return None
    return data


def tokens_in(text: str, place: str) -> dict[int, str]:
    """The bearer tokens by line. Lines that start with # are comments."""
    lines = enumerate(map(str.strip, text.splitlines()), 1)
    found = {number: line for number, line in lines if line and not line.startswith("#")}
    for number, token in found.items():
        if not re.fullmatch(r"[!-~]+", token):
            raise InvalidRequestError.at(
                f"{place}:{number}", "a token is printable ASCII with no space, one to a line"
            )
    return found


def read_token(path: Path) -> str:
    """The one bearer token that a file holds."""
    tokens = [*tokens_in(read_text(path, _TOKEN_BYTES), str(path)).values()]
    if len(tokens) != 1:
        cause = f"holds {len(tokens)} tokens; keep the one to send" if tokens else "holds no token"
        raise InvalidRequestError.at(str(path), cause)
    return tokens[0]
