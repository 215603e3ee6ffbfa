"""A fleet's clusters by outcome, and the best of them."""

from collections.abc import Sequence

from rackfit import VERDICT_FITS, VERDICT_NO_FIT, VERDICT_UNDECIDED, Candidate, GroupScreen, Verdict
from rackfit_server.cli.views.answers import fit_view, pairs_of
from rackfit_server.cli.views.text import joined, prose, styled, table, with_remarks
from rackfit_server.words import plural

_MOST_NAMES = 40
_OUTCOMES = (
    "fitting",
    "full",
    "fragmented",
    "wrong_hardware",
    "requirements_unmet",
    "stale",
    "undecided",
)


def outcomes_of(group: GroupScreen) -> dict[str, Sequence[str]]:
    return {name.replace("_", " "): getattr(group, name) for name in _OUTCOMES}


def screen_verdict(group: GroupScreen) -> Verdict.ValueType:
    if group.fitting:
        return VERDICT_FITS
    return VERDICT_UNDECIDED if group.undecided or group.stale else VERDICT_NO_FIT


def screen_view(group: GroupScreen) -> list[str]:
    outcomes = outcomes_of(group)
    clusters = plural(sum(map(len, outcomes.values())), "cluster")
    unchecked = set(group.unchecked)
    sure = [name for name in outcomes.pop("fitting") if name not in unchecked]
    outcomes = {"fitting": sure, "fitting, unchecked": group.unchecked, **outcomes}
    colour = "green" if sure else "yellow" if unchecked else "red"
    unsure = f", {len(unchecked):,} with requirements unchecked" if unchecked else ""
    verdict = styled(f"fits on {len(group.fitting):,} of {clusters}{unsure}", colour, bold=True)
    lines = [joined(group.name and f"{group.name}: ", verdict).text]
    width = max((len(label) for label, names in outcomes.items() if names), default=0)
    for label, names in outcomes.items():
        if names:
            more = len(names) - _MOST_NAMES
            listed = ", ".join(names[:_MOST_NAMES]) + (f" and {more:,} more" if more > 0 else "")
            lines += prose(listed, f"  {label:{width}} {len(names):5,}  ")
    if unchecked:
        pairs = pairs_of(group.unchecked_requirements)
        lines += prose(f"Not checked where a cluster does not declare them: {pairs}", "  ")
    if group.candidates:
        lines += ["", *_candidates(group.candidates)]
    for name in sorted(group.explained):
        lines += ["", *fit_view(group.explained[name], title=name)]
    return lines


def _candidates(candidates: Sequence[Candidate]) -> list[str]:
    rows = [
        [each.cluster_name, _verdict(each), str(each.copies or ""), each.address]
        for each in candidates
    ]
    lines = table(["CLUSTER", "VERDICT", "COPIES", "ADDRESS"], rows)
    return with_remarks(lines, ((_first_reason(each), None) for each in candidates))


def _first_reason(candidate: Candidate) -> str:
    return candidate.reason.message or next((each.message for each in candidate.bid.reasons), "")


def _verdict(candidate: Candidate) -> str:
    if candidate.verdict != VERDICT_FITS:
        return "does not fit" if candidate.verdict == VERDICT_NO_FIT else "undecided"
    remarks = {"unchecked": candidate.unchecked_requirements, "no bid": candidate.bid.reasons}
    return ", ".join(["fits", *(remark for remark, applies in remarks.items() if applies)])
