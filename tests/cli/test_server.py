"""The commands that need a server."""

import json
import signal
import subprocess
import sys

import pytest

import rackfit
from tests.sdk.rigs import refusing_address
from tests.support.build import MI300, cluster, node


@pytest.fixture
def lab(run, save, server, request):
    """Runs a command on a cluster of this test's own."""
    where = ["-s", server.address, "-c", request.node.name]
    assert run("put", save(cluster(node("a", gpu=8), node("b"))), *where).exit_code == 0
    return lambda *args: run(*args, *where)


def test_reservations(lab):
    assert lab("reserve", "job", "--gpu", 2, "--replicas", 3, "--ttl", "1h30m").exit_code == 0
    refused = lab("reserve", "more", "--gpu", 3)
    assert (refused.exit_code, refused.stdout.splitlines()[-1]) == (1, "Nothing was reserved.")
    assert lab("reserve", "job", "--gpu", 1).exit_code == 2
    assert lab("reservations").stdout.split()[-6:] == ["job", "held", "90m", "3/3", "6", "a"]
    assert "▒▒▒" in lab("get").stdout
    assert " 10m " in lab("renew", "job", "--ttl", 600).stdout
    confirmed = json.loads(lab("confirm", "job", "--json").stdout)
    assert confirmed["state"] == "RESERVATION_STATE_CONFIRMED"
    assert json.loads(lab("reservations", "--json").stdout) == {"reservations": [confirmed]}
    assert lab("release", "job", "job").stdout == "Released job.\njob was already gone.\n"
    assert lab("reservations", "job").exit_code == 2


def test_get_then_put_counts_nothing_twice(lab, save):
    lab("reserve", "job", "--gpu", 2)
    full = lab("get", "--full").stdout
    assert (
        json.loads(lab("put", save(full), "--json").stdout)["header"] == json.loads(full)["header"]
    )
    assert lab("get", "--full").stdout == full


def test_the_fleet_through_a_list_of_servers(run, save, server):
    with refusing_address() as dead:
        env = {"RACKFIT_SERVER": f"{dead},{server.address}"}
        run("put", save(cluster(node("a", gpu=(8, 3), cards=MI300))), "-c", "amd", **env)
        rows = [line.split() for line in run("clusters", **env).stdout.splitlines()]
        assert ["amd/mi300x/192Gi/pcie", "5", "8", "1"] in rows
        assert ["amd", "1", "64", "512Gi", "5"] in [row[:5] for row in rows]
        screened = run("screen", "--gpu-model", "mi300x", "--json", **env)
        assert json.loads(screened.stdout)["groups"][0]["fitting"] == ["amd"]
        assert run("delete", "amd", **env).exit_code == 0
        assert "amd" not in run("clusters", "--json", **env).stdout


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_watch_prints_changes_as_they_come(server, flags):
    command = [sys.executable, "-m", "rackfit_server", "watch", "-s", server.address, "-c", "seen"]
    with rackfit.Client(server.address, cluster_name="seen") as client:
        client.put_cluster(cluster(node("first-node", gpu=8)))
        with subprocess.Popen([*command, *flags], stdout=subprocess.PIPE, text=True) as watch:

            def sees(words):
                return any(words in line for line in watch.stdout)

            try:
                assert sees("first-node")
                client.update_nodes([node("second-node")])
                assert sees("second-node")
                client.reserve("job", gpu=3)
                assert sees("reservations" if flags else "5/8")
                client.release("job")
                assert sees("removedReservations" if flags else "8/8")
            finally:
                watch.send_signal(signal.SIGINT)
    assert watch.returncode == 130
