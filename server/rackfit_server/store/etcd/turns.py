"""Fairness between replicas. Safety never rests on a turn, only on the head.

A large commit takes longer to decide and stage than the gap between another replica's small ones,
and would lose every race. A writer that keeps losing takes the cluster's turn, and others wait.
"""

from collections import Counter

from rackfit_server.store.contract import Commit
from rackfit_server.store.etcd.layout import INLINE_BYTES, Keys
from rackfit_server.store.etcd.member import Member, put, written_at

TURN_SECONDS = 5
_KEYS_A_SECOND = 4000
"""A turn ends at its commit. It must not run out while a busy server decides a large one again."""
_PATIENCE = 4


class Turns:
    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._losses: Counter[str] = Counter()
        self._leases: dict[str, int] = {}

    def held(self, cluster: str) -> int:
        """The lease of this server's turn, or 0."""
        return self._leases.get(cluster, 0)

    async def lost(self, member: Member, commit: Commit) -> None:
        cluster, size = commit.cluster, sum(map(len, filter(None, commit.values.values())))
        self._losses[cluster] += _PATIENCE if size > INLINE_BYTES else 1
        if self._losses[cluster] < _PATIENCE:
            return
        await self.forget_if_over(member, cluster)
        if cluster in self._leases:
            return
        seconds = TURN_SECONDS + len(commit.values) // _KEYS_A_SECOND
        key, lease = self._keys.turn(cluster), await member.grant(seconds)
        if await member.write([written_at(key, 0)], [put(key, lease=lease)]):
            self._leases[cluster] = lease

    async def forget_if_over(self, member: Member, cluster: str) -> None:
        if cluster in self._leases:
            found = (await member.read(key=self._keys.turn(cluster))).kvs
            if not found or found[0].lease != self.held(cluster):
                self._leases.pop(cluster, None)

    async def won(self, member: Member, cluster: str) -> None:
        self._losses.pop(cluster, None)
        if lease := self._leases.pop(cluster, 0):
            await member.revoke(lease)
