"""`rackfit serve --example`."""

import time

import grpc

import rackfit
from tests.support.server import running_server


def slow_request():
    """The server takes it in on a thread that outlives the call."""
    time.sleep(0.1)
    yield b""


def test_it_shows_racks_shared_cards_and_pods_and_leaves_nothing_behind(tmp_path):
    env = {"XDG_DATA_HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    with (
        running_server("--example", data=False, env=env) as server,
        rackfit.Client(server.address) as client,
    ):
        details = client.get_cluster().details.values()
        assert {detail.labels["rack"] for detail in details} == {"r1", "r2", "r3"}
        assert sum(len(detail.allocations) for detail in details) == 11
        assert (
            client.explain_pod("research/train-0").groups[0].fit.verdict == rackfit.VERDICT_NO_FIT
        )
        held = client.reserve("notebook", gpu_memory="20Gi", gpu=1)
        assert held.fit.placements[0].node == "a100-1"
        with grpc.insecure_channel(server.address) as channel:
            channel.stream_unary("/rackfit.v1.InventoryService/ListClusters")(slow_request())
        assert list(tmp_path.iterdir())
    assert not list(tmp_path.iterdir())
