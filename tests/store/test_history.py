"""Racing clients on real servers that are killed, over SQLite and over a failing etcd."""

import pytest

from tests.support.etcd import running_etcd
from tests.support.history.checks import CHECKS
from tests.support.history.recording import record
from tests.support.replicas import one_url_a_member, running_replicas
from tests.support.seeds import only_in_ci

pytestmark = only_in_ci


@pytest.fixture(scope="module", params=["one server", "three replicas"])
def history(request):
    if request.param == "one server":
        with running_replicas(None) as replicas:
            return record(replicas, None, seed=1, rounds=1, stretch=300)
    with running_etcd(3) as etcd, running_replicas(*one_url_a_member(etcd, "h")) as replicas:
        return record(replicas, etcd, seed=1, rounds=1, stretch=150)


@pytest.mark.parametrize("check", CHECKS)
def test_guarantee(history, check):
    assert list(check(history))[:5] == [], history.faults


def test_the_run_met_what_it_is_meant_to_test(history):
    granted = [bool(call.changes) for call in history.calls if call.asked]
    assert min(granted.count(True), granted.count(False)) > 20
    assert any(call.attempts > 1 for call in history.calls)
    assert all(sum(bool(event.changes) for event in events) > 10 for events in history.watches)
    assert len({(run.cluster, run.how) for run in history.runs}) == 4
    assert history.deletes
