"""Lengths of time as people type them."""

import re

import click

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d{1,9}(?:\.\d*)?|\.\d+)\s*(ms|s|m|h|d)\s*"


class Seconds(click.ParamType[float]):
    name = "time"

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        text = str(value).strip().lower()
        if re.fullmatch(r"[\d.]+", text):
            text += "s"
        if not re.fullmatch(f"(?:{_PART})+", text):
            self.fail(f"{value!r} is not a time such as 90, 500ms, 30s, 10m or 1h30m", param, ctx)
        return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))


ttl_option = click.option(
    "--ttl", type=Seconds(), help="How long it lasts from now, such as 30m.  [default: 5m]"
)
