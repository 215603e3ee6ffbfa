"""Values of options as people type them: paths, lists, pairs and times."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from rackfit_common.errors import InvalidRequestError
from rackfit_server.cli.options.bundles import Decorator

ANY_PATH = click.Path(readable=False)
"""Text that a shell completes as a path. Its reader checks it."""
FILE = click.Path(dir_okay=False, path_type=Path)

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


def parsed_by(parse: Callable[[Any], object]) -> Callable[[click.Context, object, Any], object]:
    """An option's callback, whose errors name the option."""

    def callback(_: click.Context, __: object, value: Any) -> object:
        try:
            return None if value is None else parse(value)
        except InvalidRequestError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def split_commas(texts: Iterable[str]) -> list[str]:
    return [item.strip() for text in texts for item in text.split(",") if item.strip()]


def join_commas(texts: Iterable[str]) -> str:
    return ",".join(filter(str.strip, texts))


def pairs(texts: Iterable[str], form: str = "KEY=VALUE") -> list[tuple[str, str]]:
    found = []
    for text in texts:
        key, equals, value = map(str.strip, text.partition("="))
        if not (key and equals):
            raise InvalidRequestError(f"{text!r} is not {form}")
        found.append((key, value))
    return found


def mapping(texts: Iterable[str]) -> dict[str, str]:
    return dict(pairs(texts))


def repeatable(
    *names: str, parse: Callable[[Any], object] = split_commas, **more: Any
) -> Decorator:
    """An option that may be given several times. `parse` gets them all."""
    return click.option(*names, multiple=True, callback=parsed_by(parse), **more)


assume_empty_option = click.option(
    "--assume-empty",
    is_flag=True,
    help="Take it that nodes run no pods but those in the Kubernetes dump.",
)
budget_option = click.option(
    "--budget", type=Seconds(), help="The longest search, up to 60s.  [default: 2s]"
)
ttl_option = click.option(
    "--ttl", type=Seconds(), help="How long it lasts from now, such as 30m.  [default: 5m]"
)
