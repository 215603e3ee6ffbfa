"""One client's easy fits, while another sends the hardest queries that we can build."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import grpc

from bench.harness import Row, percentile
from bench.support import workloads
from bench.support.served import OWN_CONNECTION, Raw, served
from rackfit_proto.rackfit.v1.fit_pb2 import VERDICT_UNDECIDED
from tests.support import build

EASY = build.group(build.unit(gpu=1))


def run(options):
    nodes, cases, seconds = (100, 1, 0.3) if options.quick else (5000, 6, 1.5)
    idle, loaded, hard = [], [], []
    with (
        served(workloads.busy_cluster(nodes, options.seed)) as (server, raw),
        grpc.insecure_channel(server.address, OWN_CONNECTION) as channel,
        ThreadPoolExecutor(1) as pool,
    ):
        other = Raw(channel)
        easy_fits(raw, after(0.2))
        for turn in range(cases):
            groups = {}
            for name in f"hard-{turn}-a", f"hard-{turn}-b":
                cluster, groups[name] = workloads.hard_case(f"{options.seed} {name}")
                other.put_cluster(cluster, name)
            idle += easy_fits(raw, after(seconds))
            sender = pool.submit(hard_fits, other, groups, after(seconds))
            loaded += easy_fits(raw, sender.done)
            hard += sender.result()
    name = f"Easy fit on {nodes:,} nodes beside hard ones"
    for label, share, target in ("median", 0.5, ""), ("p99", 0.99, "<= 5x"), ("longest", 1, ""):
        ours, alone = percentile(loaded, share), percentile(idle, share)
        yield Row(f"{name}, {label}", ours, "µs", alone, "idle", target)
    times, verdicts = zip(*hard, strict=True)
    undecided = verdicts.count(VERDICT_UNDECIDED)
    yield Row(f"Those hard fits, longest ({undecided} of {len(hard)} undecided)", max(times), "s")


def after(seconds):
    end = time.monotonic() + seconds
    return lambda: time.monotonic() > end


def easy_fits(raw, done):
    times = []
    while not done():
        start = time.perf_counter()
        raw.fit(EASY)
        times.append((time.perf_counter() - start) * 1e6)
        # With no pause, the quick spells between stalls would supply nearly all of the samples.
        time.sleep(0.002)
    return times


def hard_fits(raw, groups, done):
    results, names = [], cycle(groups)
    while not done():
        name, start = next(names), time.perf_counter()
        verdict = raw.fit(groups[name], name).groups[0].verdict
        results.append((time.perf_counter() - start, verdict))
    return results
