"""A verdict as an exit status, and in words. One that this version lacks counts as undecided."""

import sys
from collections.abc import Iterable
from typing import NoReturn

from rackfit import VERDICT_FITS, VERDICT_NO_FIT, Verdict
from rackfit_server.cli.views.text import Styled, styled

_FITS, _NO_FIT, _UNDECIDED = 0, 1, 3


def exit_by(verdicts: Iterable[Verdict.ValueType]) -> NoReturn:
    """One refusal settles it, whatever else is undecided."""
    others = set(verdicts) - {VERDICT_FITS}
    sys.exit(_NO_FIT if VERDICT_NO_FIT in others else _UNDECIDED if others else _FITS)


def in_its_colour(verdict: Verdict.ValueType, text: str) -> Styled:
    colour = {VERDICT_FITS: "green", VERDICT_NO_FIT: "red"}.get(verdict, "yellow")
    return styled(text, colour, bold=True)


def said(verdict: Verdict.ValueType, yes: str, no: str) -> Styled:
    return in_its_colour(verdict, {VERDICT_FITS: yes, VERDICT_NO_FIT: no}.get(verdict, "undecided"))
