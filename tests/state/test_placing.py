"""What a new placement is checked against, on the paths that few reservations take."""

import asyncio

import pytest

from tests.manifests import helpers as kube
from tests.state import test_what_is_held
from tests.state.test_what_is_held import manifest, scarce_things
from tests.support.ask import verdict

server = test_what_is_held.server


@pytest.mark.parametrize("thing", ["pod slots", "a quota", "a pool", "leased IPs"])
async def test_wide_placements_that_race_are_each_checked_afresh(server, thing, monkeypatch):
    monkeypatch.setattr("rackfit_server.answers.placing.is_quick", lambda _: False)
    monkeypatch.setattr("rackfit_server.answers.placing._PLACED_ON_LOOP", 0)
    inventory, ask = scarce_things()[thing]
    await server.clusters.push("default", inventory)
    answers = await asyncio.gather(*(server.hold(key, **ask) for key in "rst"))
    assert sorted(map(verdict, answers)) == ["FITS", "FITS", "NO_FIT"]


async def test_one_that_is_placed_afresh_keeps_off_the_pod_slots_of_others(server):
    async def put(**slots):
        nodes = [kube.node(name, pods=n) for name, n in slots.items()]
        await server.clusters.push("default", kube.inventory(nodes))

    await put(a=3)
    await server.hold("other", **manifest())
    await server.hold("r", **manifest(2))
    await put(a=2)
    assert (verdict(await server.hold("r", **manifest(2))), server.state()) == ("NO_FIT", "BROKEN")
    await put(a=2, b=1)
    assert (verdict(await server.hold("r", **manifest(2))), server.state()) == ("FITS", "HELD")
