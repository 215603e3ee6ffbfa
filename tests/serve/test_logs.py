import json
import logging

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rackfit_server.app.logs import FORMATTERS


def line(form, message, **fields):
    record = logging.makeLogRecord({"msg": message, "levelname": "INFO", "created": 0, **fields})
    return FORMATTERS[form].format(record)


def test_text_has_its_fields_after_the_message():
    expected = '1970-01-01T00:00:00.000Z INFO lost origin=a.example:1 error="größer als 3"'
    assert line("text", "lost", origin="a.example:1", error="größer als 3") == expected


@given(st.text())
@example("\x1b[2J\nINFO forged\u2028\x9b\x7f")
def test_users_text_stays_on_one_printable_line(text):
    assert line("text", text, cluster=text).isprintable()
    written = line("json", text, cluster=text, level="forged")
    assert written.isprintable()
    record = json.loads(written)
    assert (record["message"], record["cluster"], record["level"]) == (text, text, "info")


@pytest.mark.parametrize("form", FORMATTERS)
def test_an_exception_is_a_field(form):
    written = line(form, "crashed", exc_info=(KeyError, KeyError("x"), None))
    assert "KeyError" in written
    assert "\n" not in written
