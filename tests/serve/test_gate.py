"""Who a call is taken for, what it may name, and what it is told, with no transport."""

import logging
from contextlib import suppress
from types import SimpleNamespace

import pytest
from grpc_health.v1 import health_pb2

from rackfit import NotFoundError, PermissionDeniedError, UnauthenticatedError
from rackfit_proto.akash.inventory.v1 import service_pb2 as akash
from rackfit_proto.rackfit.v1 import service_pb2 as pb
from rackfit_proto.rackfit.v1.cluster_pb2 import ClusterInfo, ClusterSummary
from rackfit_proto.rackfit.v1.reservation_pb2 import Reservation
from rackfit_server.access.callers import CALLER, Caller, Role
from rackfit_server.access.gate import Gate
from rackfit_server.access.policy import Policy
from rackfit_server.inventory.notes import naming
from rackfit_server.state.details import Sight
from rackfit_server.views.privacy import seen_info, seen_reservation, seen_summary

METHODS = {
    method.name: method
    for module in (pb, akash, health_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
OURS, LAB = frozenset(["ours"]), frozenset(["lab"])
CALLERS = [
    Caller("admin", Role.WRITE),
    Caller("viewer", Role.READ),
    Caller("agent", Role.REPORT),
    Caller("team", Role.RESERVE, OURS, LAB),
    Caller("lab", Role.RESERVE, namespaces=LAB),
    Caller("pusher", Role.WRITE, OURS),
    Caller("several", Role.READ, OURS | {"spare"}),
]


async def call(
    method, token="", request=None, *, names=(), tls=True, anyone=Role.NONE, reply=None, **headers
):
    """The name of the caller that it is answered for. A caller's token and certificate are so."""
    known = [(each.name, each) for each in CALLERS]
    policy, gate = Policy(Caller("", anyone), known, known, tls), Gate(METHODS[method])
    credentials = SimpleNamespace(
        header=lambda key: ({"authorization": f"Bearer {token}"} | headers).get(key, ""),
        certificate_names=lambda: names,
        peer=lambda: "peer",
    )

    async def answer():
        if isinstance(reply, Exception):
            raise reply
        return reply

    request = request or getattr(pb, f"{method}Request", pb.FitRequest)()
    caller = gate.enter(gate.callers(policy, credentials), credentials, request)
    assert await gate.leave(caller, credentials, request, answer()) is reply
    assert CALLER.get() is caller
    return caller.name


async def let_in(method, request=None, **headers):
    names = []
    for each in CALLERS:
        with suppress(PermissionDeniedError):
            own = request and type(request).FromString(request.SerializeToString())
            names.append(await call(method, each.name, own, **headers))
    return " ".join(names)


@pytest.mark.parametrize(
    ("method", "fields", "allowed"),
    [
        ("GetCluster", {"cluster_name": "ours"}, "admin viewer team lab pusher several"),
        ("GetCluster", {"cluster_name": "other"}, "admin viewer lab"),
        ("GetCluster", {}, "admin viewer team lab pusher"),
        ("Fit", {"cluster": {}}, "admin viewer team lab pusher several"),
        ("Fit", {"cluster_name": "other"}, "admin viewer lab"),
        ("Fit", {"cluster_name": "ours", "namespace": "x"}, "admin viewer pusher several"),
        ("FitBatch", {"requests": [{}, {"cluster_name": "other"}]}, "admin viewer lab"),
        ("Advise", {"fit": {"cluster_name": "other"}}, "admin viewer lab"),
        ("Screen", {"explain": ["ours", "spare"]}, "admin viewer lab several"),
        ("Reserve", {"cluster_name": "ours"}, "admin team lab pusher"),
        ("ReportNode", {"cluster_name": "other"}, "admin agent"),
        ("PutCluster", {"cluster_name": "ours"}, "admin pusher"),
    ],
)
async def test_a_caller_keeps_to_its_role_clusters_and_namespaces(method, fields, allowed):
    assert await let_in(method, getattr(pb, f"{method}Request")(**fields)) == allowed


async def test_akashs_methods_name_their_cluster_in_a_header():
    for cluster, allowed in [("", ""), ("other", ""), ("spare", " several")]:
        named = {"rackfit-cluster": cluster}
        assert await let_in("QueryCluster", **named) == "admin viewer lab" + allowed


async def test_blanks_are_filled_with_the_callers_own_but_never_to_delete():
    await call("Reserve", "team", reserve := pb.ReserveRequest())
    await call("DeleteCluster", "pusher", delete := pb.DeleteClusterRequest())
    assert (reserve.cluster_name, reserve.namespace, delete.cluster_name) == ("ours", "lab", "")


async def test_a_screen_names_only_the_callers_clusters():
    reply = pb.ScreenResponse(groups=[{"name": "g", "fitting": ["a", "ours"], "stale": ["b"]}])
    await call("Screen", "team", reply=reply)
    assert reply == pb.ScreenResponse(groups=[{"name": "g", "fitting": ["ours"]}])


async def test_only_a_bearer_token_or_a_verified_certificate_names_a_caller():
    assert await call("Fit", authorization=" bearer  viewer ") == "viewer"
    assert await call("Fit", names=["", "viewer"]) == "viewer"
    assert await call("Fit", names=["", "other"]) == "certificate:other"
    for given in ({}, {"authorization": "Basic viewer"}, {"names": ["viewer"], "tls": False}):
        with pytest.raises(UnauthenticatedError):
            await call("Fit", **given)
    with pytest.raises(UnauthenticatedError):
        await call("Reserve", "wrong", anyone=Role.READ)
    with pytest.raises(PermissionDeniedError, match="viewer has read"):
        await call("Reserve", "viewer", anyone=Role.READ)
    for method, name in (("Reserve", "other"), ("Fit", "agent")):
        with pytest.raises(PermissionDeniedError, match="needs the role"):
            await call(method, names=[name])


async def test_of_several_identities_the_first_that_may_is_used_and_a_writer_to_write():
    elsewhere = pb.FitRequest(cluster_name="other")
    assert await call("Fit", "team", names=["admin"]) == "team"
    assert await call("Fit", "team", elsewhere, names=["viewer"]) == "viewer"
    assert await call("Release", "lab", names=["admin"]) == "admin"
    assert await call("ReportNode", "agent", names=["admin"]) == "admin"


@pytest.mark.parametrize(
    ("method", "role", "refusal"),
    [
        ("Reserve", Role.READ, PermissionDeniedError),
        ("Reserve", Role.WRITE, UnauthenticatedError),
        ("Fit", Role.REPORT, UnauthenticatedError),
    ],
)
def test_a_stranger_is_asked_for_credentials_unless_none_could_make_that_write(
    method, role, refusal
):
    policy = Policy(Caller("", Role.NONE), [("token", Caller("only", role))])
    with pytest.raises(refusal):
        Gate(METHODS[method]).callers(policy, SimpleNamespace(header=lambda _: ""))


async def test_health_needs_no_credentials():
    assert await call("Check") == ""


async def test_writes_and_their_refusals_are_logged_but_not_strangers(caplog):
    caplog.set_level(logging.INFO)
    request = pb.ReleaseRequest(cluster_name="c", reservation_id="r")
    for token, reply in [
        ("admin", pb.ReleaseResponse(header={"cluster_name": "c"}, released=True)),
        ("lab", NotFoundError("gone")),
        ("team", None),
        ("wrong", None),
    ]:
        with suppress(NotFoundError, PermissionDeniedError, UnauthenticatedError):
            await call("Release", token, request, anyone=Role.READ, reply=reply)
    await let_in("Fit")
    assert [(r.caller, r.code, r.cluster, r.reservation) for r in caplog.records] == [
        ("admin", "OK", "c", "r"),
        ("lab", "NOT_FOUND", "c", "r"),
        ("team", "PERMISSION_DENIED", "c", "r"),
    ]
    assert caplog.records[0].released is True


def test_a_reader_who_may_not_see_pods_is_told_no_name():
    said, kinds = naming("a pod is odd", "sly"), {"listed_kinds": ["Pod"]}
    info = ClusterInfo(notes=[said], source={"last_error": said}, kubernetes=kinds)
    reservation = Reservation(
        owner="sly",
        namespaces=["sly"],
        earlier_pods=["sly"],
        ended_claims=[{"pod": "sly"}],
        holds=[{"node": "a", "pod": {"namespace": "sly"}}],
        fit={"name": "sly", "notes": ["sly"], "placements": [{"node": "a", "services": ["sly"]}]},
    )
    public = Reservation(holds=[{"node": "a"}], fit={"placements": [{"node": "a"}]})
    assert seen_reservation(reservation, False) == public
    assert "sly" not in str(seen_summary(ClusterSummary(info=info), False))
    hidden = seen_info(info, Sight(full=True, pods=False))
    assert [*hidden.notes, hidden.source.last_error] == ["a pod is odd"] * 2
    assert (hidden.kubernetes.listed_kinds, "Pod" in hidden.kubernetes.forbidden_kinds) == ([], 1)
    assert not seen_info(info, Sight(full=False, pods=True)).HasField("kubernetes")
    assert seen_info(ClusterInfo(), Sight(full=True, pods=False)) == ClusterInfo()
    assert seen_info(info, Sight(True, True)) == seen_summary(ClusterSummary(info=info), True).info
    assert seen_reservation(reservation, True).owner == "sly"


async def test_the_log_says_what_was_reserved_and_an_agents_repeats_are_quiet(caplog):
    caplog.set_level(logging.DEBUG, "rackfit_server.access")
    held = {"holds": [{"replicas": 2, "each": {"gpus": 4}}], "expire_time": {"seconds": 60}}
    fits = {"verdict": "VERDICT_FITS"}
    reply = pb.ReserveResponse(header={"revision": 7}, fit=fits, reservation=held)
    await call("Reserve", "admin", pb.ReserveRequest(reservation_id="r" * 9999), reply=reply)
    report = pb.ReportNodeRequest(node={"name": "reports twice"})
    for _ in range(2):
        await call("ReportNode", "agent", report)
    with suppress(KeyError):
        await call("Release", "admin", reply=KeyError())
    made, first, again, failed = caplog.records
    assert (made.revision, made.verdict, made.gpus) == (7, "FITS", 8)
    assert (made.until, len(made.reservation) < 999) == ("1970-01-01T00:01:00Z", True)
    assert (first.levelname, again.levelname, failed.code) == ("INFO", "DEBUG", "INTERNAL")


async def test_the_log_names_an_anonymous_writer_and_no_end_to_what_was_not_reserved(caplog):
    caplog.set_level(logging.INFO, "rackfit_server.access")
    await call("Reserve", anyone=Role.WRITE, reply=pb.ReserveResponse())
    (record,) = caplog.records
    assert (record.caller, hasattr(record, "until")) == ("anonymous", False)
