"""Hold GPUs, and see a live mirror follow.  Usage: python reserve.py [ADDRESS]"""

import asyncio
import sys
import uuid

import rackfit


async def main() -> None:
    job = f"example-{uuid.uuid4()}"
    async with (
        rackfit.AsyncClient(sys.argv[1:] or "127.0.0.1:8081") as client,
        client.mirror() as mirror,
    ):
        print("free GPUs:", mirror.snapshot().free().gpus)
        reply = await client.reserve(job, gpu=2, ttl=60)
        if reply.fit.verdict != rackfit.VERDICT_FITS:
            sys.exit(reply.fit.reasons[0].message)
        try:
            await mirror.wait(reply.header)
            print("with 2 reserved:", mirror.snapshot().free().gpus)
        finally:
            await client.release(job)


asyncio.run(main())
