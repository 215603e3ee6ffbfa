"""The small text files of /proc and /sys."""

from pathlib import Path


def read(path: Path) -> str:
    """A file's text, or "" if it cannot be read: most of them depend on the driver."""
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


def labelled(text: str) -> dict[str, str]:
    """The lines of the form `label: value`."""
    lines = (line.partition(":") for line in text.splitlines())
    return {label.strip(): value.strip() for label, colon, value in lines if colon}


def number(path: Path) -> int:
    text = read(path)
    return int(text) if text.isdecimal() else 0
