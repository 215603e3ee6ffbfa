"""Each stated limit refuses, and leaves room for a large real file."""

import pytest

from rackfit_server.sdl import compile_sdl, limits
from tests.sdl.files import gpu, http, refusal, sdl


def listed(template, count):
    return ", ".join(template.replace("#", str(number)) for number in range(count))


def everywhere(text, placements):
    """The file with its service in that many more placements."""
    sites = "".join(f"    p{number}: *site\n" for number in range(placements))
    text = text.replace("    site:\n", "    site: &site\n").replace(
        "deployment:", sites + "deployment:"
    )
    return text.replace(
        "{site: {", f"{{{listed('p#: {profile: small, count: 1}', placements)}, site: {{"
    )


LAUGHS = "a0: &a0 [x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{listed(f'*a{n}', 9)}]\n" for n in range(25)
)
MERGES = "a0: &a0 {k: v}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)
)
CHAIN = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99))

OVER = {
    "size": (sdl() + "#" * 2**20, "1,048,576 characters"),
    "flow nesting": ("[" * 500_000, "32 levels"),
    "block nesting": ("- " * 500_000, "32 levels"),
    "nesting through aliases": (CHAIN, "32 levels"),
    "aliases": (LAUGHS, "aliases expand"),
    "merges": (MERGES, "aliases expand"),
    "aliased text": (
        sdl(service=f"args: [&a {'x' * 99_999}, {listed('*a', 99)}]"),
        "aliases expand",
    ),
    "placements": (everywhere(sdl(), 1024), "1,024 services"),
    "exposes": (everywhere(sdl(expose=listed("{port: 1#}", 100)), 100), "4,096 expose"),
    "manifest": (everywhere(sdl(service=f"args: [{'x' * 500_000}]"), 1000), "16 MiB"),
    "volumes": (sdl(storage=f"[{listed('{name: v#, size: 1Gi}', 65)}]"), "64 volumes"),
    "models": (sdl(gpu=gpu(vendor=f"nvidia: [{listed('{model: m#}', 257)}]")), "256 GPU models"),
    "next_cases": (sdl(expose=http(f"next_cases: [{listed('error', 33)}]")), "32 `next_cases`"),
    "errors": (sdl(service=f"env: [{listed('#=x', 5000)}]"), "200 errors"),
}


@pytest.mark.parametrize("name", OVER)
def test_over_a_limit(name):
    text, cause = OVER[name]
    violations = refusal(text).violations
    assert cause in violations[-1].description
    assert len(violations) <= limits.FINDINGS + 1


def test_at_the_limits():
    exposes = listed("{port: 8#, to: [{global: true}]}", 4)
    assert len(compile_sdl(everywhere(sdl(expose=exposes), 1023)).group_specs) == 1024


def test_warnings_are_capped():
    compiled = compile_sdl(sdl(cpu=f"{{units: 1, {listed('k#: 1', 1000)}}}"))
    assert len(compiled.warnings) == limits.FINDINGS
