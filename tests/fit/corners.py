"""Cases that drawn ones seldom reach, in pairs: one that just fits, and one that just does not."""

from rackfit_server.model.constraints import Apart, AtMost, Beside, Same, Sliced, Spread
from rackfit_server.model.devices import DeviceRequest
from rackfit_server.model.labels import Pods, PodTerm, equals
from rackfit_server.model.nodes import Allocation, Node
from rackfit_server.model.resources import CPU, PODS
from rackfit_server.model.rules import Labelled
from rackfit_server.model.traits import NAME
from rackfit_server.model.workloads import PodSet
from tests.fit.edges import A, B, Case, named_cards


def of(app):
    return Pods((equals("app", app),), frozenset([""]))


def pods(app, replicas, *constraints, gpus=0, cpu=1, zone=None, **fields):
    rules = (Labelled(0, "", ((equals("zone", zone),),)),) if zone else ()
    cards, requests = DeviceRequest(gpus) if gpus else None, {CPU: cpu, PODS: 1}
    return PodSet(
        ord(app), replicas, requests, rules, constraints, cards, labels={"app": app}, **fields
    )


def apart(app):
    return Apart(0, "", PodTerm("zone", of(app)))


def beside(app):
    return Beside(0, "", (PodTerm("zone", of(app)),))


def spread(app, skew=1):
    return Spread(0, "", "zone", of(app), skew, ())


def pairs(exclusive="", group="g", key="zone"):
    return Sliced(0, "", key, group, 2, exclusive)


def _node(cpu, zone=None, running="", cards=None, **fields):
    there = [Allocation({}, labels={"app": app}) for app in running]
    free, labels = {CPU: cpu, PODS: 99}, {"zone": zone} if zone else {}
    return Node("", labels, (), free, free, named_cards(cards or {}), False, pods=there, **fields)


def _pair(sets, enough, too_little):
    return [
        Case([node._replace(name=f"n{n}") for n, node in enumerate(nodes)], sets, nodes is enough)
        for nodes in (enough, too_little)
    ]


_ONE_ZONE, _ONE_NODE = Same(0, "", "zone", "g"), Same(0, "", NAME, "g")
_OWN_LIMITS = AtMost(0, "", NAME, "g", 1, limits=(("n1", 3),))
_FEW = AtMost(0, "", "zone", "g", 3, limits=(("y", 2),))
_WAITING = {"nominated": [Allocation({}, labels={"app": "b"})]}
_SHY = {"nominated": [Allocation({}, repels=(PodTerm("zone", of("a")),))]}
_HUNGRY = {"nominated": [Allocation({CPU: 1}, priority=1)]}
_BOTH_KEYS = Beside(0, "", (PodTerm("zone", of("a")), PodTerm(NAME, of("a"))))
_ONE_A_ZONE, _ANY_KIND = AtMost(0, "", "zone", "g"), DeviceRequest(1, mixed=True)

CORNERS = {
    "peers share a zone": _pair(
        [pods("a", 2, _ONE_ZONE), pods("b", 2, _ONE_ZONE)],
        [_node(3, "x"), _node(2, "y"), _node(2, "y"), _node(3, "z")],
        [_node(3, "x"), _node(2, "y"), _node(1, "y"), _node(3, "z")],
    ),
    "peers share a node": _pair(
        [pods("a", 1, _ONE_NODE), pods("b", 1, _ONE_NODE)],
        [_node(1), _node(2)],
        [_node(1), _node(1)],
    ),
    "twins but for their limits": _pair(
        [pods("a", 2, _OWN_LIMITS), pods("b", 3, _OWN_LIMITS)], [_node(9)] * 3, [_node(9)] * 2
    ),
    "two cards a replica, of which one is roomy": _pair(
        [pods("a", 2, gpus=2), pods("b", 1, gpus=2)],
        [_node(9, cards={A: [5, 2, 1]})],
        [_node(9, cards={A: [5, 1, 1]})],
    ),
    "three cards a replica, of which two are roomy": _pair(
        [pods("a", 2, gpus=3), pods("b", 1, gpus=3)],
        [_node(9, cards={A: [5, 5, 2, 1]})],
        [_node(9, cards={A: [5, 5, 1, 1]})],
    ),
    "one shared card beside another kind": _pair(
        [pods("a", 2, gpus=2)],
        [_node(9, cards={A: [5], B: [2, 2]})],
        [_node(9, cards={A: [5], B: [1, 1]})],
    ),
    "a nominated pod counts in a spread, but only at its own node": _pair(
        [pods("b", 2, spread("b"))],
        [_node(2, "x", **_WAITING), _node(0, "y", "bb"), _node(0, "z", "bbb")],
        [_node(2, "x", **_WAITING), _node(0, "y", "b"), _node(0, "z", "bbb")],
    ),
    "each keeps to one kind": _pair(
        [pods(app, 2, gpus=1) for app in "abc"],
        [_node(9, cards={A: [1] * 4, B: [1] * 2})],
        [_node(9, cards={A: [1] * 3, B: [1] * 3})],
    ),
    "the first kind that will do is the wrong one": _pair(
        [pods("a", 2, gpus=1), pods("b", 3, gpus=1)],
        [_node(9, cards={A: [1] * 3, B: [1] * 2})],
        [_node(9, cards={A: [1] * 4, B: [1]})],
    ),
    "unequal parts of a zone's limit": _pair(
        [pods("a", 1, _FEW), pods("b", 1, _FEW._replace(takes=2))],
        [_node(1, "x"), _node(1, "x")],
        [_node(1, "y"), _node(1, "y")],
    ),
    "one kind and one zone": _pair(
        [pods("a", 2, _ONE_ZONE, gpus=1)],
        [_node(9, "x", cards={A: [1], B: [1]}), _node(9, "y", cards={A: [1, 1]})],
        [_node(9, "x", cards={A: [1], B: [1]}), _node(9, "y", cards={A: [1]})],
    ),
    "whole cards, where another node's are shared": _pair(
        [pods("a", 1, gpus=2), pods("b", 1, gpus=2)],
        [_node(0, cards={A: [2, 2]}), _node(9, cards={A: [1] * 4})],
        [_node(0, cards={A: [2, 2]}), _node(9, cards={A: [1] * 3})],
    ),
    "a spread of several rounds": _pair(
        [pods("a", 8, spread("a"))],
        [_node(3, "x", "a"), _node(3, "y"), _node(3, "z")],
        [_node(4, "x", "a"), _node(4, "y"), _node(1, "z")],
    ),
    "a spread that one zone catches up on": _pair(
        [pods("a", 5, spread("a"))],
        [_node(0, "x", "aaaa"), _node(5, "y")],
        [_node(0, "x", "aaa"), _node(5, "y")],
    ),
    "a slice within one zone": _pair(
        [pods("a", 2, _ONE_ZONE, pairs())], [_node(2, "x")], [_node(1, "x"), _node(1, "y")]
    ),
    "a spread beside running pods": _pair(
        [pods("a", 3, spread("a"))],
        [_node(2, "x", "aaaaa"), _node(1, "y", "aaaaa"), _node(3, "z", "a" * 9)],
        [_node(3, "x", "aaaaa"), _node(0, "y", "aaaaa"), _node(3, "z", "a" * 9)],
    ),
    "a spread that does not count itself": _pair(
        [pods("b", 2, spread("a"))],
        [_node(0, "x"), _node(2, "y", "a")],
        [_node(0, "x"), _node(2, "y", "aa")],
    ),
    "a spread over nodes that another pod set evens out": _pair(
        [pods("a", 2, spread("a")._replace(key=NAME)), pods("a", 1, zone="x")],
        [_node(1, "x"), _node(2)],
        [_node(1, "x"), _node(2, running="a")],
    ),
    "a zone with room in all but on no node": _pair(
        [pods("a", 1, spread("a"), cpu=2), pods("b", 2, cpu=2, zone="x"), pods("c", 1, zone="x")],
        [_node(2, "y"), _node(3, "x"), _node(3, "x"), _node(1, "x")],
        [_node(1, "y"), _node(3, "x"), _node(3, "x"), _node(1, "x")],
    ),
    "the same, with the other zone last": _pair(
        [pods("a", 1, spread("a"), cpu=2), pods("b", 2, cpu=2, zone="x"), pods("c", 1, zone="x")],
        [_node(3, "x"), _node(3, "x"), _node(1, "x"), _node(2, "y")],
        [_node(3, "x"), _node(3, "x"), _node(1, "x"), _node(1, "y")],
    ),
    "two that wait for each other": _pair(
        [pods("a", 1, beside("b")), pods("b", 1, beside("a"))],
        [_node(2, "x", "a")],
        [_node(2, "x")],
    ),
    "a follower that must go before a spread": _pair(
        [pods("a", 1, beside("b")), pods("b", 1, spread("a")), pods("c", 1, spread("a"))],
        [_node(3, "x"), _node(0, "y")],
        [_node(3, "x", "aa"), _node(0, "y")],
    ),
    "a follower that would even out its leader's spread": _pair(
        [pods("a", 1, spread("b")._replace(key=NAME), cpu=2), pods("b", 1, beside("a"))],
        [_node(2, "x", "b"), _node(1, "x")],
        [_node(2, "x", "bb"), _node(1, "x")],
    ),
    "two that wait for each other, and one that need not wait": _pair(
        [pods("a", 1, beside("b")), pods("b", 1, beside("a")), pods("c", 1, beside("d"))],
        [_node(3, "x", "ad")],
        [_node(3, "x", "d")],
    ),
    "two that wait for each other, and avoid a third": _pair(
        [pods("a", 1, beside("b"), apart("c")), pods("b", 1, beside("a"), apart("c"))],
        [_node(2, "x", "a")],
        [_node(2, "x")],
    ),
    "a pod with just one of the keys means that no replica is the first": _pair(
        [pods("a", 1, _BOTH_KEYS)], [_node(1, "x"), _node(0)], [_node(1, "x"), _node(0, None, "a")]
    ),
    "a running pod means that no replica is the first, though others match": _pair(
        [pods("a", 1, beside("a"), zone="x"), pods("a", 1, zone="y")],
        [_node(1, "x"), _node(1, "y")],
        [_node(1, "x"), _node(1, "y", "a")],
    ),
    "spreads that put high priority first, before a nominated pod": _pair(
        [
            pods("a", 1, zone="x", priority=2),
            pods("b", 1, spread("a"), zone="y"),
            pods("c", 1, spread("b"), zone="x"),
        ],
        [_node(3, "x", "bb", **_HUNGRY), _node(1, "y", "aa")],
        [_node(2, "x", "bb", **_HUNGRY), _node(1, "y", "aa")],
    ),
    "a spread that counts no pod still needs its key": _pair(
        [pods("a", 1, spread("a")._replace(pods=None))], [_node(1, "x")], [_node(1)]
    ),
    "a nominated pod counts in a spread, in a later zone": _pair(
        [pods("b", 2, spread("b"))],
        [_node(0, "y", "bb"), _node(0, "z", "bbb"), _node(2, "x", **_WAITING)],
        [_node(0, "y", "b"), _node(0, "z", "bbb"), _node(2, "x", **_WAITING)],
    ),
    "a spread whose emptiest zone changes": _pair(
        [pods("a", 7, spread("a"))],
        [_node(1, "w", "aaa"), _node(2, "x", "a"), _node(2, "y", "a"), _node(3, "z")],
        [_node(1, "w", "aaa"), _node(3, "x", "a"), _node(3, "y", "a"), _node(1, "z")],
    ),
    "a slice of two pod sets": _pair(
        [pods("a", 1, pairs()._replace(size=1)), pods("b", 2, pairs())],
        [_node(1, "y"), _node(3, "x")],
        [_node(1, "y"), _node(2, "x")],
    ),
    "twins but that one has no limit": _pair(
        [pods("a", 2, _ONE_A_ZONE), pods("b", 1, _ONE_A_ZONE)],
        [_node(2, "x"), _node(2)],
        [_node(2, "x"), _node(2, "y")],
    ),
    "any kind on each node": _pair(
        [pods(app, 2)._replace(gpus=_ANY_KIND) for app in "ab"],
        [_node(9, cards={A: [1]}), _node(9, cards={B: [1] * 3})],
        [_node(9, cards={A: [1]}), _node(9, cards={B: [1] * 2})],
    ),
    "a huge request beside a tiny one": _pair(
        [pods("a", 2, cpu=2**60), pods("b", 1)], [_node(2**61 + 1)], [_node(2**61)]
    ),
    "a leader that outranks a nominated pod, and a follower that does not": _pair(
        [pods("a", 1, priority=2), pods("b", 1, beside("a"))],
        [_node(3, "x", **_HUNGRY)],
        [_node(2, "x", **_HUNGRY)],
    ),
    "a nominated pod in no zone is avoided by none": _pair(
        [pods("a", 1, apart("b"))], [_node(1, **_WAITING)], [_node(1, "x", **_WAITING)]
    ),
    "a nominated pod in no zone repels none": _pair(
        [pods("a", 1)], [_node(1, **_SHY)], [_node(1, "x", **_SHY)]
    ),
    "a slice needs a zone": _pair(
        [pods("a", 4, pairs())], [_node(2, "x"), _node(2, "y")], [_node(3, "x"), _node(2)]
    ),
    "slices on nodes of their own": _pair(
        [pods("a", 4, pairs("job", key=NAME))], [_node(4), _node(2)], [_node(4), _node(1)]
    ),
}
