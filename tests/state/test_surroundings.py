"""Holds that other pods, or other nodes' labels, come to keep from starting."""

import random

import pytest

from rackfit_proto.rackfit.v1 import service_pb2 as pb
from rackfit_server.state.cluster import ClusterState
from rackfit_server.state.holds.tallies import Tally
from tests.manifests.helpers import (
    GPU,
    HOST,
    ZONE,
    app,
    deployment,
    inventory,
    near,
    node,
    text_of,
    thing,
)
from tests.manifests.test_volumes import bound, mounts, stateful
from tests.state import test_what_is_held
from tests.state.test_holding import machine, running
from tests.state.test_holding import pod as claim
from tests.state.test_what_is_held import manifest, units
from tests.support.ask import verdict
from tests.support.kubernetes import pod
from tests.support.seeds import seeds
from tests.topology import test_manifests as topology

OURS = {"rackfit/reservation": "r", "rackfit/unit": "1"}
ZONES = {"a": "east", "b": "east", "c": "west"}
server = test_what_is_held.server


def avoiding(name, key, **term):
    return {"affinity": near("podAntiAffinity", key, labelSelector=app(name), **term)}


def beside(name, key=ZONE, **term):
    return {"affinity": near("podAffinity", key, labelSelector=app(name), **term)}


def spread(name="web", key=ZONE, **more):
    rule = {"topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": app(name)}
    return {"topologySpreadConstraints": [{"maxSkew": 1, **rule, **more}]}


def of_app(name, on, *, namespace="default", labels=(), **fields):
    made = pod(f"{name}-{on}", on, labels={"app": name, **dict(labels)}, **fields)
    made["metadata"]["namespace"] = namespace
    return made


def team(namespace, name):
    return thing("Namespace", namespace, metadata={"labels": {"team": name}})


def broken_on(server, key="r"):
    return "".join(sorted(h.node for h in server.reservations.current[key].holds if h.broken))


async def put(server, *pods, zones=ZONES):
    nodes = [node(name, zone) for name, zone in zones.items()]
    await server.clusters.push("default", inventory([*nodes, *pods]))
    return server.state()


@pytest.mark.parametrize("whose", ["the hold's", "the pod's"])
@pytest.mark.parametrize(("key", "breaking"), [(HOST, "a"), (ZONE, "ab")])
async def test_anti_affinity_breaks_a_hold_while_the_pod_is_there(server, whose, key, breaking):
    ours, theirs = (
        (avoiding("db", key), {}) if whose == "the hold's" else ({}, avoiding("web", key))
    )
    await put(server)
    await server.hold("r", **manifest(nodeSelector={HOST: "a"}, **ours))
    for on in "cbac":
        rival = pod("p", on, labels={"app": "db"}, spec=theirs)
        assert await put(server, rival) == ("BROKEN" if on in breaking else "HELD")
    assert await put(server, rival, zones=ZONES | {"c": "east"}) == ("HELD", "BROKEN")[key == ZONE]
    rival["spec"]["nodeName"], rival["metadata"]["namespace"] = "a", "other"
    assert await put(server, rival) == "HELD"
    rival["metadata"]["namespace"] = "default"
    await put(server, rival)
    cause = server.reservations.current["r"].broken_cause
    assert cause == f"anti-affinity on {key} now keeps it off node a"
    await server.call("confirm")
    assert server.state() == "CONFIRMED"


@pytest.mark.parametrize("key", [HOST, ZONE])
async def test_a_pod_that_names_its_node_ignores_others_anti_affinity(server, key):
    await put(server)
    await server.hold("r", **manifest(nodeName="a"))
    assert await put(server, pod("p", "a", spec=avoiding("web", key))) == "HELD"


@pytest.mark.parametrize("ours", [True, False])
async def test_a_rival_of_another_namespace_outlasts_a_restart(tmp_path, ours):
    rule = avoiding("db" if ours else "web", ZONE, namespaces=["other" if ours else "default"])
    rival = pod("p", "b", labels={"app": "db"}, spec={} if ours else rule)
    rival["metadata"]["namespace"] = "other"
    ask = manifest(nodeSelector={HOST: "a"}, **rule if ours else {})
    async with running(data=tmp_path, fed=False) as server:
        await put(server)
        await server.calls.reserve(pb.ReserveRequest(reservation_id="r", **ask), None)
        await put(server, pod("bystander", "b", labels={"app": "x"}), rival)
    async with running(data=tmp_path, fed=False) as server:
        assert (server.state(), await put(server)) == ("BROKEN", "HELD")


async def test_its_own_pod_takes_over_the_hold_whose_zone_it_has_taken(server):
    await put(server, zones={"a": "east", "c": "west"})
    await server.hold("r", **manifest(2, **avoiding("web", ZONE)))
    own = pod("p", "b", labels=OURS | {"app": "web"}, spec=avoiding("web", ZONE))
    assert await put(server, own) == "HELD"
    assert [len(server.reservations.holds_on(name)) for name in "ac"] == [0, 1]


@pytest.mark.parametrize("key", [HOST, ZONE])
async def test_a_rule_against_other_groups_spares_its_own_pods(server, key):
    await put(server)
    rule = avoiding("web", key, mismatchLabelKeys=["pod-template-hash"])
    await server.hold("r", **manifest(nodeSelector={HOST: "a"}, **rule))
    launcher = {"rackfit/reservation": "r", "rackfit/unit": "2"}
    for labels, state in (launcher, "HELD"), ({}, "BROKEN"):
        real = labels | {"pod-template-hash": "x"}
        assert await put(server, of_app("web", "a", labels=real, spec=rule)) == state


@pytest.mark.parametrize("key", [HOST, ZONE])
@pytest.mark.parametrize("first", [1, 2])
async def test_another_unit_s_pod_is_not_read_with_this_one_s_hash(server, key, first):
    rule = avoiding("web", key, matchLabelKeys=["pod-template-hash"])
    both = [deployment(name=name, nodeSelector={HOST: "a"}, **rule) for name in "xy"]
    for each in both:
        each["spec"]["template"]["metadata"]["labels"]["app"] = "web"
    await put(server)
    await server.hold("r", kubernetes=text_of(both))
    labels = OURS | {"rackfit/unit": str(first), "pod-template-hash": "abc"}
    assert await put(server, of_app("web", "a", labels=labels, spec=rule)) == "HELD"


@pytest.mark.parametrize("first", [0, 1])
async def test_a_pod_takes_over_the_hold_that_has_its_own_claim(server, first):
    disks = [each for n in "01" for each in bound(f"c0-db-{n}", "a", "ReadWriteOncePod")]
    await put(server, *disks)
    await server.hold("r", kubernetes=text_of(stateful(2)))
    own = pod("db", "a", labels=OURS, spec={"volumes": mounts(f"c0-db-{first}")})
    assert await put(server, own, *disks) == "HELD"
    (left,) = server.reservations.holds_on("a")
    assert f"c0-db-{1 - first}" in str(left.pod)


@pytest.mark.parametrize(
    ("ask", "state"),
    [
        (manifest(), "BROKEN"),
        (manifest(tolerations=[{"operator": "Exists"}]), "HELD"),
        (manifest(nodeName="a"), "HELD"),
        ({"kubernetes": text_of(deployment(None, kind="DaemonSet"))}, "HELD"),
        (units(cpu="1") | {"tolerations": [{"operator": "Exists"}]}, "BROKEN"),
    ],
)
async def test_a_cordon_breaks_only_the_holds_that_it_keeps_out(server, ask, state):
    await put(server, zones={"a": "east"})
    await server.hold("r", **ask)
    assert await put(server, node("a", spec={"unschedulable": True}), zones={}) == state
    down = node("a")
    down["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    assert await put(server, down, zones={}) == "BROKEN"


@pytest.mark.parametrize("key", [HOST, ZONE])
async def test_a_rule_of_several_labels_does_not_spare_its_own_pods(server, key):
    others = {"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["gold"]}]}
    await put(server)
    affinity = near("podAntiAffinity", key, labelSelector=app("db") | others)
    await server.hold("r", **manifest(nodeSelector={HOST: "a"}, affinity=affinity))
    launcher = {"rackfit/reservation": "r", "rackfit/unit": "2", "tier": "tin"}
    assert await put(server, of_app("db", "a", labels=launcher)) == "BROKEN"


async def test_two_holds_that_come_to_share_a_zone_repel_each_other(server):
    await put(server, zones={"a": "east", "c": "west"})
    await server.hold("r", **manifest(2, **avoiding("web", ZONE)))
    assert await put(server, zones={"a": "east", "c": "east"}) == "BROKEN"
    assert await put(server, zones={"a": "west", "c": "east"}) == "HELD"


async def test_affinity_needs_a_pod_or_a_hold_in_the_domain(server):
    await put(server, of_app("db", "a"))
    await server.hold("r", **manifest(nodeSelector={HOST: "a"}, **beside("db")))
    assert [await put(server, of_app("db", on)) for on in "bc"] == ["HELD", "BROKEN"]
    cause = server.reservations.current["r"].broken_cause
    assert cause == f"node a no longer has the pods that its affinity on {ZONE} needs"
    await server.hold("db", **manifest(name="db", nodeSelector={HOST: "b"}))
    assert server.state() == "HELD"
    await server.call("release", "db")
    assert server.state() == "BROKEN"


async def test_pods_that_are_their_own_companions_go_first_only_while_none_runs(server):
    await put(server)
    for key in "rs":
        await server.hold(key, **manifest(nodeSelector={HOST: "ab"[key == "s"]}, **beside("web")))
    assert server.reservations.broken == set()
    await put(server, zones=ZONES | {"b": "west"})
    assert server.reservations.broken == {"s"}
    await put(server, of_app("web", "c"))
    assert server.reservations.broken == {"r"}


async def test_the_first_companion_goes_where_no_other_can_lead(server):
    await put(server)
    leader = deployment(nodeSelector={HOST: "a"}) | {"metadata": {"name": "leader"}}
    followers = deployment(2, nodeSelector={HOST: "b"}, **beside("web"))
    alone = deployment(nodeSelector={HOST: "c"}, **beside("web")) | {"metadata": {"name": "alone"}}
    await server.hold("r", kubernetes=text_of([leader, followers, alone]))
    assert server.state() == "HELD"
    await put(server, of_app("web", "a"))
    assert broken_on(server) == "c"


async def test_a_node_with_no_hostname_label_is_in_no_such_domain(server):
    host = node("a")
    del host["metadata"]["labels"][HOST]
    await server.clusters.push("default", inventory([host, node("b", cpu=0), of_app("db", "a")]))
    await server.hold("r", **manifest(1, {"cpu": 1}, **avoiding("db", HOST)))
    assert server.state() == "HELD"


async def test_a_spread_breaks_the_holds_of_a_domain_that_would_have_too_many(server):
    zones = {"a": "east", "c": "west"}
    await put(server, zones=zones)
    await server.hold("r", **manifest(4, **spread()))
    crowd = [of_app("web", "a"), of_app("web", "b")]
    await put(server, *crowd, zones=zones | {"b": "east"})
    assert broken_on(server) == "a"
    cause = server.reservations.current["r"].broken_cause
    assert cause == f"its spread over {ZONE} now keeps it off node a"
    crowd[1]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert await put(server, *crowd, zones=zones | {"b": "east"}) == "HELD"
    assert await put(server, zones=zones) == "HELD"
    await put(server, zones=zones | {"b": "north"})
    assert broken_on(server) == "ac"


async def test_a_spread_counts_only_the_nodes_that_its_pods_could_use(server):
    async def state_with(*pods, **labels):
        nodes = [node(name, ZONES[name], labels={"pool": "gpu"}) for name in "ac"]
        others = [node("b", "east", labels=labels), node("d", "north", labels=labels)]
        await server.clusters.push("default", inventory([*nodes, *others, *pods]))
        return server.state()

    await state_with()
    await server.hold("r", **manifest(4, nodeSelector={"pool": "gpu"}, **spread()))
    crowd = [pod(name, "b", labels={"app": "web"}) for name in "pq"]
    assert await state_with(*crowd, pool="other") == "HELD"
    assert await state_with(pool="gpu") == "BROKEN"


async def test_pods_that_a_spread_counts_but_does_not_bind_can_start_after_it(server):
    await put(server)
    rule, here = spread(nodeAffinityPolicy="Ignore"), {HOST: "a"}
    free = deployment(3, nodeSelector=here) | {"metadata": {"name": "free"}}
    watcher = deployment(name="watcher", nodeSelector=here, **rule)
    await server.hold(
        "r", kubernetes=text_of([deployment(nodeSelector=here, **rule), watcher, free])
    )
    assert server.state() == "HELD"
    await put(server, of_app("web", "b"))
    assert [bool(hold.broken) for hold in server.reservations.current["r"].holds] == [1, 0, 0]


async def test_a_pod_that_is_being_deleted_still_repels(server):
    await put(server)
    await server.hold("r", **manifest(nodeSelector={HOST: "a"}, **avoiding("db", ZONE)))
    leaving = of_app("db", "b")
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert await put(server, leaving) == "BROKEN"


async def test_a_held_pod_that_names_its_node_repels_no_hold_before_it_starts(server):
    await put(server)
    await server.hold("r", **manifest(nodeSelector={HOST: "a"}, **avoiding("db", ZONE)))
    await server.hold("db", **manifest(name="db", nodeName="b"))
    assert (server.state(), server.state("db")) == ("HELD", "HELD")


async def test_any_of_its_groups_may_take_an_exclusive_hold(server):
    await put(server)
    rule = avoiding("web", ZONE, mismatchLabelKeys=["group"])
    made = deployment(2, nodeSelector={HOST: "a"}, **rule)
    made["spec"]["template"]["metadata"]["labels"]["group"] = "0"
    await server.hold("r", kubernetes=text_of(made))
    assert await put(server, of_app("web", "a", labels=OURS | {"group": "1"}, spec=rule)) == "HELD"


async def test_of_two_spreads_that_cannot_both_start_the_older_is_held(server):
    await put(server)
    for key, on in zip("rst", "acb", strict=True):
        rule = spread(nodeAffinityPolicy="Ignore")
        await server.hold(key, **manifest(nodeSelector={HOST: on}, **rule))
    await server.call("release", "s")
    assert server.reservations.broken == {"t"}


@pytest.mark.parametrize("rule", [spread, beside])
async def test_its_own_pods_count_though_their_hash_was_not_known(server, rule):
    await put(server)
    spec = rule("web", ZONE, matchLabelKeys=["pod-template-hash"])
    await server.hold("r", **manifest(6, **spec))
    holds, started = server.reservations.stored["r"].holds, []
    for on in [hold.node for hold in holds for _ in range(hold.replicas)]:
        assert server.state() == "HELD"
        labels = OURS | {"app": "web", "pod-template-hash": "abc"}
        started.append(pod(f"p{len(started)}", on, labels=labels, spec=spec))
        await put(server, *started)
    assert server.state() == "HANDED_OVER"


@pytest.mark.parametrize("key", [HOST, ZONE])
@pytest.mark.parametrize("whose", ["the hold's", "the pod's", "another hold's", "affinity"])
async def test_a_namespace_s_labels_count_at_once(server, whose, key):
    red, here = {"namespaceSelector": {"matchLabels": {"team": "red"}}}, {HOST: "a"}
    ours = {"the pod's": {}, "affinity": beside("db", key, **red)}.get(
        whose, avoiding("db", key, **red)
    )
    theirs = avoiding("web", key, **red) if whose == "the pod's" else {}
    pods = [of_app("db", "a", spec=theirs)] * (whose != "another hold's")
    good, bad = ("red", "blue") if whose == "affinity" else ("blue", "red")
    await put(server, *pods, team("default", good))
    await server.hold("db", **manifest(name="db" if not pods else "x", nodeSelector=here))
    await server.hold("r", **manifest(nodeSelector=here, **ours))
    states = [await put(server, *pods, team("default", each)) for each in (good, bad, good)]
    assert states == ["HELD", "BROKEN", "HELD"]


def any_term(rng, make):
    among = rng.choice([None, {}, {"matchLabels": {"team": "red"}}])
    more = {} if among is None else {"namespaceSelector": among}
    return make(rng.choice(["web", "db"]), rng.choice([HOST, ZONE]), **more)


def any_rule(rng):
    more = {"nodeAffinityPolicy": "Ignore", "minDomains": rng.choice([1, 1, 3])}
    spreading = spread(rng.choice(["web", "web", "db"]), rng.choice([HOST, ZONE]), **more)
    return rng.choice([{}, any_term(rng, avoiding), any_term(rng, beside), spreading])


@pytest.mark.parametrize("seed", seeds(4, 40))
async def test_a_hold_is_held_just_where_a_fit_would_place_it(server, answerer, seed):
    rng, zones, pods, teams = random.Random(seed), dict(ZONES), {}, {}

    for step in range(30):
        if step % 6 == 0:
            await put(server, *pods.values(), *teams.values(), zones=zones)
            await server.call("release")
            await server.hold(
                "r", **manifest(rng.randint(1, 3), {"cpu": 3}, **(spec := any_rule(rng)))
            )
        name, namespace = rng.choice("pqs"), rng.choice(["default", "default", "other"])
        labels, theirs = (
            {"app": rng.choice(["web", "db", "x"])},
            rng.choice([{}, {}, any_term(rng, avoiding)]),
        )
        pods[name] = pod(name, rng.choice("abc"), labels=labels, spec=theirs)
        pods[name]["metadata"]["namespace"] = namespace
        if rng.random() < 0.3:
            zones[rng.choice("abc")] = rng.choice(["east", "west", "north", None])
        teams[namespace] = team(namespace, rng.choice(["red", "blue"]))
        if state := await put(server, *pods.values(), *teams.values(), zones=zones):
            nodes = [node(*each) for each in zones.items()]
            await server.clusters.push("bare", inventory([*nodes, *pods.values(), *teams.values()]))
            pinned = [
                deployment(hold.replicas, nodeSelector={HOST: hold.node}, **spec)
                | {"metadata": {"name": hold.node}}
                for hold in server.reservations.current["r"].holds
            ]
            ask = pb.FitRequest(cluster_name="bare", kubernetes=text_of(pinned))
            fit = await answerer.fit(ask, None)
            assert verdict(fit.groups[0]) == {"HELD": "FITS", "BROKEN": "NO_FIT"}[state]


@pytest.mark.parametrize("seed", seeds(4, 30))
async def test_what_is_broken_does_not_turn_on_how_it_came_about(server, seed):
    rng, zones, things = random.Random(seed), dict(ZONES), {}
    await put(server)
    state, reservations = server.clusters.get(""), server.reservations
    for step in range(50):
        key, name, chance = rng.choice("rst"), rng.choice(["web", "db"]), rng.random()
        if chance < 0.35:
            await server.call("release", key)
            await server.hold(key, **manifest(rng.randint(1, 4), name=name, **any_rule(rng)))
        elif chance < 0.5:
            zones[rng.choice("abcd")] = rng.choice(["east", "west", None])
            zones.pop(rng.choice("bcdefgh"), None)
        elif chance < 0.6:
            things["team"] = team("default", rng.choice(["red", "blue"]))
        else:
            labels = {"app": name} | rng.choice([{}, OURS | {"rackfit/reservation": key}])
            spec = rng.choice([{}, {}, any_term(rng, avoiding)])
            things[step % 4] = pod(f"p{step}", rng.choice("abcd"), labels=labels, spec=spec)
        await put(server, *things.values(), zones=zones)
        afresh, edit = ClusterState("", reservations.clock, False), reservations.as_stored()
        edit.nodes, edit.objects, edit.info = [*state.nodes.values()], state.objects, state.info
        afresh.apply(edit, 1)
        assert afresh.reservations.current == reservations.current
    for key in "rst":
        await server.call("release", key)
    census = vars(reservations._hold_index.census)
    assert not [name for name, kept in census.items() if kept and name not in ("nodes", "terms")]


async def test_a_pod_is_weighed_only_against_the_holds_that_it_concerns(server, monkeypatch):
    await put(server)
    for name in ("r", "s", "t"):
        await server.hold(name, **manifest(nodeSelector={HOST: "a"}, **avoiding(name, ZONE)))
    judged, judge = [], Tally.judge
    monkeypatch.setattr(Tally, "judge", lambda tally: judged.extend(tally.bound) or judge(tally))
    assert await put(server, of_app("r", "b")) == "BROKEN"
    assert [each.key for each in judged] == ["r"]


async def racked(server, racks):
    """Each letter is a node's rack. Gives the nodes whose holds are broken."""
    await server.put(
        *(
            machine(f"n{n}", labels={"rack": r} if r != "-" else {"b": r})
            for n, r in enumerate(racks)
            if r != " "
        )
    )
    holds = server.reservations.current["r"].holds if server.state() else ()
    return sorted(int(hold.node[1:]) for hold in holds if hold.broken)


KUEUE = {"kubernetes": text_of(topology.job(3, {f"{topology.KUEUE}required-topology": "rack"}))}
GROUPED = [{"gpu": 8, "replicas": n, "within": "rack", "domain_group": "g"} for n in (1, 2)]


@pytest.mark.parametrize(
    "ask", [units(gpu=8, replicas=3, within="rack"), {"demand": {"units": GROUPED}}, KUEUE]
)
async def test_a_node_that_leaves_the_required_domain_breaks_its_hold(server, ask):
    await racked(server, "xxx")
    await server.hold("r", **ask)
    for racks, broken in (
        ("yxx", [0]),
        ("yyx", [2]),
        ("yyy", []),
        ("y y", [1]),
        ("  y", [0, 1]),
        ("yyx", [2]),
    ):
        assert await racked(server, racks) == broken
    assert server.reservations.current["r"].broken_cause.endswith("its rule on rack")
    await racked(server, "yyxy")
    assert {each.node for each in (await server.hold("r", **ask)).placements} == {"n0", "n1", "n3"}


async def test_slices_break_where_a_domain_has_part_of_one(server):
    await racked(server, "xxyy")
    await server.hold("r", **units(gpu=8, replicas=4, slice_size=2, slice_within="rack"))
    for racks, broken in ("xzyy", [0, 1]), ("xyxy", []), ("xxxx", []), ("x yy", [1]), ("x-yy", [1]):
        assert await racked(server, racks) == broken


async def test_a_slice_that_has_partly_started_is_still_whole(server):
    await racked(server, "xx")
    await server.hold("r", **units(gpu=8, replicas=2, slice_size=2, slice_within="rack"))
    await server.update(machine("n0", 8, claim("p", 8), labels={"rack": "x", "new": "label"}))
    assert (server.state(), server.reservations.holds_on("n0")) == ("HELD", [])


@pytest.mark.parametrize("tier", [{"highestTierAllowed": 1}, {"highestTierName": "t1"}])
async def test_a_change_of_hyper_nodes_breaks_the_holds_that_it_splits_off(server, tier):
    async def broken_in(*leaves):
        objects = [
            thing("HyperNode", f"s{number}", {"tier": 1, "tierName": "t1", "members": members})
            | {"apiVersion": "topology.volcano.sh/v1alpha1"}
            for number, names in enumerate(leaves)
            if (
                members := [
                    {"type": "Node", "selector": {"exactMatch": {"name": n}}} for n in names
                ]
            )
        ]
        await server.clusters.push("default", inventory([*nodes, *objects]))
        return server.state() and broken_on(server)

    nodes = [node(name, **{GPU: 8}) for name in "abc"]
    await broken_in("abc")
    await server.hold("r", kubernetes=text_of(topology.volcano(3, tier)))
    changes = [("ac", "b"), ("", "abc"), ("bc",), (), ("abc",)]
    assert [await broken_in(*leaves) for leaves in changes] == ["b", "", "a", "abc", ""]


@pytest.mark.parametrize(
    "ask",
    [
        topology.job_set((2, 2, topology.pods()), outer=topology.JOB_ALONE),
        topology.leader_set(2, 2, topology.pods(), topology.pods(), topology.GROUP_ALONE),
    ],
)
async def test_groups_that_must_each_have_a_rack_break_when_they_share_one(server, ask):
    async def state_in(racks):
        labels = ({topology.RACK: rack} for rack in racks)
        nodes = [node(f"n{n}", labels=each, **{GPU: 8}) for n, each in enumerate(labels)]
        await server.clusters.push("default", inventory(nodes))
        return server.state()

    await state_in("xxyy")
    await server.hold("r", kubernetes=text_of(ask))
    assert [await state_in(racks) for racks in ("xxzz", "xxxx", "xxyz")] == [
        "HELD",
        *["BROKEN"] * 2,
    ]


def dead(name, **spec):
    taints = [{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]
    return node(name, ready="Unknown", spec={"taints": taints, **spec})


@pytest.mark.parametrize("cordon", [False, True])
async def test_pods_that_tolerate_a_dead_node_get_no_room_there(server, cordon):
    tolerant = deployment(1, {"cpu": 8}, tolerations=[{"operator": "Exists"}])
    await put(server, dead("a", unschedulable=cordon), node("b"), zones={})
    first, second = [await server.hold(key, kubernetes=text_of(tolerant)) for key in "rs"]
    assert ([each.node for each in first.placements], server.state()) == (["b"], "HELD")
    assert verdict(second) == "NO_FIT"
    assert "out of service" in second.reasons[0].message
    assert await put(server, node("a"), dead("b", unschedulable=cordon), zones={}) == "BROKEN"
    assert server.reservations.current["r"].broken_cause == "node b is not ready"
    await server.hold("r", kubernetes=text_of(tolerant))
    assert (server.state(), server.reservations.holds_on("b")) == ("HELD", [])


@pytest.mark.parametrize("pinned", [{"kind": "DaemonSet"}, {"nodeName": "a"}])
async def test_a_dead_node_does_not_refuse_pods_that_have_no_choice(server, pinned):
    await put(server, dead("a"), node("b"), zones={})
    asked = deployment(None, tolerations=[{"operator": "Exists"}], **pinned)
    assert verdict(await server.hold("r", kubernetes=text_of(asked))) == "FITS"
    assert broken_on(server) == "a"
