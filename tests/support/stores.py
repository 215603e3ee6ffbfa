"""Stores opened beside a plain copy of what they deliver."""

import asyncio
import random

from rackfit_server.store.contract import Commit


class Owner:
    """Stands where the server's state does, and keeps what the store tells it."""

    def __init__(self, store):
        self.store = store
        self.clusters = {}
        self.delivered = []

    def apply(self, commit):
        self.delivered.append(commit)
        apply_to(self.clusters, commit)

    async def write(self, cluster, values, whole=False):
        """Commit whatever other servers have done."""
        for _ in range(100):
            if await self.store.commit(Commit(cluster, values, whole), self.store.version(cluster)):
                return
        raise AssertionError("the commit lost every race")

    async def catch_up(self, cluster):
        await self.write(cluster, {})


def apply_to(clusters, commit):
    before = clusters.pop(commit.cluster, {})
    values = {**({} if commit.whole else before), **commit.values}
    if kept := {key: value for key, value in values.items() if value is not None}:
        clusters[commit.cluster] = kept


def noise(size, seed=0):
    """Bytes that do not compress."""
    return random.Random(seed).randbytes(size)


async def eventually(condition, seconds=30):
    for _ in range(seconds * 50):
        if condition():
            return
        await asyncio.sleep(0.02)
    raise AssertionError("it never happened")
