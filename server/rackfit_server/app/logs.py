"""Log lines with fields, as text or JSON. Either way one record is one line."""

import json
import logging
import re
from datetime import UTC, datetime

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_BARE = re.compile(r"[\w./:@,+-]+", re.ASCII)


def configure_logs(level: str, form: str) -> None:
    """Send logs to stderr. Libraries stay at warnings, as their debug lines can quote headers."""
    handler = logging.StreamHandler()
    handler.setFormatter(FORMATTERS[form])
    threshold = logging.getLevelNamesMapping()[level.upper()]
    logging.basicConfig(level=max(threshold, logging.WARNING), handlers=[handler], force=True)
    for ours in ("rackfit", "rackfit_common", "rackfit_server"):
        logging.getLogger(ours).setLevel(threshold)
    logging.captureWarnings(True)


class _Structured(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        created = datetime.fromtimestamp(record.created, UTC)
        time = created.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        level, message = record.levelname, record.getMessage()
        fields = {key: value for key, value in vars(record).items() if key not in _STANDARD}
        if record.exc_info:
            fields["stack"] = self.formatException(record.exc_info)
        if self._as_json:
            head = {"time": time, "level": level.lower(), "message": message, "logger": record.name}
            return json.dumps(head | fields | head, default=str)
        pairs = [f"{key}={_quoted(str(value))}" for key, value in fields.items()]
        return " ".join([time, level, message if message.isprintable() else repr(message), *pairs])


FORMATTERS = {"json": _Structured(as_json=True), "text": _Structured(as_json=False)}


def _quoted(text: str) -> str:
    return text if _BARE.fullmatch(text) else json.dumps(text, ensure_ascii=not text.isprintable())
