"""The long history run: racing clients, killed servers and stopped etcd members."""

import sys

from bench.harness import Row
from tests.support.etcd import running_etcd
from tests.support.history.checks import CHECKS
from tests.support.history.recording import record
from tests.support.replicas import one_url_a_member, running_replicas


def report(name, history):
    yield Row(f"{name}: calls answered", len(history.calls), "calls")
    yield Row(f"{name}: sent again", sum(call.attempts > 1 for call in history.calls), "calls")
    yield Row(f"{name}: faults and repairs", len(history.faults), "steps")
    yield Row(f"{name}: watched", sum(map(len, history.watches)), "events")
    yield Row(f"{name}: longest call", max(c.end - c.start for c in history.calls), "s")
    for check in CHECKS:
        breaches = list(check(history))
        for breach in breaches[:3]:
            print(f"{check.__name__}: {breach}", file=sys.stderr)
        guarantee = check.__name__.replace("_", " ")
        yield Row(f"{name}: {guarantee}", len(breaches), "breaches", target="<= 0")


def run(options):
    rounds, stretch = (2, 100) if options.quick else (20, 500)
    with running_replicas(None) as replicas:
        history = record(replicas, None, options.seed, rounds, stretch)
    yield from report("One server", history)
    with running_etcd(3) as etcd, running_replicas(*one_url_a_member(etcd, "h")) as replicas:
        history = record(replicas, etcd, options.seed, rounds, stretch)
    yield from report("Three replicas", history)
