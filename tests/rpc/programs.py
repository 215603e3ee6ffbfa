"""Running other people's clients."""

import json
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.outside import ROOT, corpus
from tests.support.server import running_server


@contextmanager
def printing(*command, **options):
    """The lines of a program's output, as they come."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process.stdout
        finally:
            process.kill()


def messages(lines):
    """JSON objects that end at the left margin, or take one line each."""
    held = []
    for line in lines:
        held.append(line)
        if not line.startswith(" ") and line.endswith("}\n"):
            yield json.loads("".join(held))
            held = []


@pytest.fixture(scope="session", params=["t4", "l4"])
def provider(request):
    """The address and GPU model of a real provider, whose one T4 is busy, or of the example."""
    path = ROOT / "examples/cluster.yaml"
    if request.param == "t4":
        path = corpus("inventory/akash-grpcurl-status-t4.json")
    with running_server("--inventory", path) as server:
        yield server.address, request.param
