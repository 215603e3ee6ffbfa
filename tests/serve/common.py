"""What the tests of `rackfit serve` share."""

import json
import subprocess
import time

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.server import RACKFIT


def inventory_file(path, *node_names):
    """Nodes of 8 CPUs, 32Gi and 100Gi of disk."""

    def pair(amount):
        return {"allocatable": amount, "allocated": "0"}

    resources = {
        "cpu": {"quantity": pair("8")},
        "memory": {"quantity": pair("32Gi")},
        "ephemeral_storage": pair("100Gi"),
    }
    path.write_text(
        json.dumps({"nodes": [{"name": n, "resources": resources} for n in node_names]})
    )
    return path


def health(address, service=""):
    with grpc.insecure_channel(address) as channel:
        request = health_pb2.HealthCheckRequest(service=service)
        reply = health_pb2_grpc.HealthStub(channel).Check(request, timeout=30)
    return health_pb2.HealthCheckResponse.ServingStatus.Name(reply.status)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.05)
    return result


def refused_start(folder, *args):
    """What a server that must not start says."""
    command = [RACKFIT, "serve", "--listen", "127.0.0.1:0", "--data", folder / "refused", *args]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (2, "")
    assert "Traceback" not in done.stderr
    return done.stderr
