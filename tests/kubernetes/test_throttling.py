"""An API server that throttles, or fails in part."""

import time
from collections import Counter

import pytest

from rackfit_common.errors import UnavailableError
from rackfit_server.sources.kubernetes.settings import KubernetesSettings
from rackfit_server.sources.kubernetes.source import KubernetesSource
from tests.kubernetes.helpers import following, until
from tests.kubernetes.stand_in import stand_in, write_kubeconfig
from tests.support.kubernetes import node, pod

ITEMS = {"nodes": [node("a")], "pods": [pod(f"p{n}", "a", cpu=1) for n in range(3)]}


def pages(server, plural):
    asked = (r.query for r in server.requests if r.plural == plural and "watch" not in r.query)
    return [query.get("continue", "") for query in asked]


async def test_a_throttled_page_waits_and_goes_on(tmp_path):
    times = []

    def throttle(request):
        if request.plural == "pods" and request.query.get("continue") == "2":
            times.append(time.monotonic())
            refusals = {1: (429, {"Retry-After": "1"}, None), 2: (503, {"Retry-After": "0"}, {})}
            return refusals.get(len(times))
        return None

    with stand_in(ITEMS, intercept=throttle) as server:
        async with following(write_kubeconfig(tmp_path / "k", {"server": server.url})) as seen:
            assert (seen.cpu_used("a"), seen.errors) == ("3", [])
    assert (pages(server, "pods"), pages(server, "nodes")) == (["", "1", "2", "2", "2"], [""])
    assert times[1] - times[0] >= 0.99


async def test_a_watch_that_stays_throttled_ages_the_state_and_resumes_with_no_list(tmp_path):
    tries = Counter()

    def throttle(request):
        tries[request.plural] += "watch" in request.query
        if request.plural == "pods" and tries["pods"] == 1:
            status = {"code": 429, "message": "slow down", "details": {"retryAfterSeconds": 2}}
            return 200, {}, {"type": "ERROR", "object": status}
        return None

    with stand_in(ITEMS, intercept=throttle) as server:
        config = write_kubeconfig(tmp_path / "k", {"server": server.url})
        async with following(config, wait=False, watch_seconds=1) as seen:
            await until(lambda: seen.errors)
            assert not seen.in_contact
            await until(lambda: seen.in_contact)
    assert set(seen.errors) == {"still waiting for pods, as the API server answered 429: slow down"}
    assert (pages(server, "pods"), seen.cpu_used("a")) == (["", "1", "2"], "3")


async def test_a_kind_that_the_server_fails_on_is_unseen_and_the_rest_go_on(tmp_path):
    with stand_in(ITEMS, intercept=lambda r: r.plural == "trainingruntimes" and (500, {}, {})) as s:
        async with following(write_kubeconfig(tmp_path / "k", {"server": s.url})) as seen:
            assert (seen.kubernetes.forbidden_kinds, seen.errors) == (["TrainingRuntime"], [])


async def test_a_kind_stays_forbidden_where_none_may_ask_whether_it_is_served(tmp_path):
    def refuse(request):
        return request.plural in ("hypernodes", "topology.volcano.sh") and (403, {}, {})

    with stand_in(ITEMS, intercept=refuse) as server:
        async with following(write_kubeconfig(tmp_path / "k", {"server": server.url})) as seen:
            assert (seen.kubernetes.forbidden_kinds, seen.errors) == (["HyperNode"], [])


async def test_one_read_does_not_wait_for_ever(tmp_path):
    later = {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}
    with stand_in(ITEMS, intercept=lambda _: (429, later, None)) as server:
        config = write_kubeconfig(tmp_path / "k", {"server": server.url})
        with pytest.raises(UnavailableError, match="answered 429: Too Many Requests"):
            await KubernetesSource(KubernetesSettings(kubeconfig=config)).read()
