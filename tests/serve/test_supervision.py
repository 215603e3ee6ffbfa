import asyncio
from contextlib import aclosing

import pytest

from rackfit_server.app.supervision import Supervisor


@pytest.mark.parametrize("ending", [KeyError("x"), asyncio.CancelledError(), None])
async def test_a_job_that_ends_is_reported_and_started_again(ending, caplog):
    lost, restarted, closed = [], asyncio.Event(), []

    async def job():
        if lost:
            restarted.set()
            try:
                await asyncio.Event().wait()
            finally:
                closed.append(True)
        if ending:
            raise ending

    async with aclosing(Supervisor()) as supervisor:
        supervisor.start("source of lab", job, lost.append)
        await restarted.wait()
    assert closed
    assert supervisor.restarts == len(lost) == 1
    assert "crashed" in lost[0]
    assert [record.job for record in caplog.records] == ["source of lab"]
