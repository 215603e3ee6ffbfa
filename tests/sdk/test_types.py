"""The clients' methods are made by wrappers, which must not hide their types."""

import subprocess
import sys

PROGRAM = """
from typing import assert_type
import rackfit

def blocking(client: rackfit.Client) -> None:
    assert_type(client.fit(gpu=8, drain="a"), rackfit.FitResponse)
    assert_type(client.get_cluster().usage("a").gpu.allocatable, int | None)
    assert_type(client.mirror(heartbeat=1), rackfit.Mirror)
    assert_type(next(client.watch()), rackfit.WatchResponse)
    client.fit(gpus=8)  # type: ignore[call-arg]
    client.reserve("job", gpu="8")  # type: ignore[arg-type]
    rackfit.Clint  # type: ignore[attr-defined]

async def awaiting(client: rackfit.AsyncClient) -> None:
    assert_type(await client.release("job"), bool)
    assert_type(await anext(client.watch()), rackfit.WatchResponse)
    client.release("job")  # type: ignore[unused-coroutine]
"""


def test_a_typed_program_is_checked(tmp_path):
    command = [sys.executable, "-m", "mypy", "--strict", "-c", PROGRAM]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
