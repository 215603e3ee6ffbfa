"""All of a server's clusters, and the one way that a durable change is made."""

import asyncio
import logging
import time
import weakref
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial

from rackfit_common import limits
from rackfit_common.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidRequestError,
    LimitError,
    NotFoundError,
    PermissionDeniedError,
    RackfitError,
    UnavailableError,
)
from rackfit_proto.rackfit.v1.cluster_pb2 import (
    SOURCE_KIND_PUSHED,
    ClusterTerms,
    Header,
    Source,
    SourceKind,
)
from rackfit_server.access.callers import CALLER
from rackfit_server.inventory.checks import check_name, check_terms
from rackfit_server.inventory.model import DEFAULT_CLUSTER, Inventory, NodeUpdate
from rackfit_server.state import intake, records
from rackfit_server.state.clock import Clock
from rackfit_server.state.cluster import ClusterState
from rackfit_server.state.edits import Edit
from rackfit_server.state.feeds import ClusterFeed
from rackfit_server.state.journal import Journal
from rackfit_server.store.contract import Commit, Store
from rackfit_server.words import listed
from rackfit_server.work.turns import next_turn

log = logging.getLogger(__name__)

_HOUSEKEEPING_SECONDS = 0.1
# Another replica may have written what this one has yet to hear of.
_FROM_THE_STATE = (
    AlreadyExistsError,
    FailedPreconditionError,
    LimitError,
    NotFoundError,
    PermissionDeniedError,
)

Plan = Callable[[ClusterState], Awaitable[Edit | Commit]]
"""Decides a write from the latest state. It runs again if another server writes first."""


class Clusters:
    def __init__(self, store: Store, stale_after: float = 30.0) -> None:
        self.store = store
        self.watchers = 0
        self.listed: dict[str, ClusterState] = {}
        self.changed: set[str] = set()
        """Names changed since whoever keeps a copy of the whole fleet last emptied this."""
        self.gated: set[str] = set()
        """The clusters in which this server releases gated pods."""
        self._clock = Clock()
        self._stale_after = stale_after
        self._cut_off_at: float | None = None
        self._feeds: dict[str, ClusterFeed] = {}
        self._placeholders: dict[str, ClusterFeed] = {}
        self._reserved: dict[str, ClusterState] = {}
        """Those that have reservations, whether or not they have a source yet."""
        self._journal = Journal(store)
        self._locks = weakref.WeakValueDictionary[str, asyncio.Lock]()

    async def open(self) -> None:
        await self.store.open(self._committed, self._arriving)

    def get(self, name: str) -> ClusterState:
        """The named cluster. With no name: `default`, else the only one."""
        self.check_in_contact()
        if state := self.listed.get(name or DEFAULT_CLUSTER):
            return state
        if not name and len(self.listed) == 1:
            return next(iter(self.listed.values()))
        if not self.listed:
            raise NotFoundError("this server has no clusters yet: add one with PutCluster")
        known = listed(sorted(filter(CALLER.get().may_use, self.listed)))
        if name:
            raise NotFoundError(f"there is no cluster {name[:80]!r}; this server has {known}")
        raise NotFoundError(
            f"there is no cluster 'default': name one of {known}, with --cluster, "
            "in `cluster_name` or, for Akash's services, in `rackfit-cluster` metadata"
        )

    def check_in_contact(self) -> None:
        """A replica that has lost its store is trusted for as long as a lost source is."""
        if self._cut_off_at and time.monotonic() > self._cut_off_at + self._stale_after:
            raise UnavailableError(f"this server may be out of date: {self.store.error}")

    def feed(
        self,
        name: str,
        kind: SourceKind.ValueType,
        origin: str,
        terms: ClusterTerms | None = None,
        placeholder: bool = False,
    ) -> ClusterFeed:
        """Give a new cluster its one source. `terms` override those that the source gives.

        A placeholder, which nobody asked for, gives way to a put or to another source.
        """
        check_name(name, "cluster_name")
        if terms is not None:
            check_terms(terms)
        if name in self._placeholders:
            self._placeholders.pop(name).retired = True
        elif name in self.listed:
            raise _fed_already(self.listed[name])
        self._check_room()
        state, source = self._state(name), Source(kind=kind, origin=origin)
        feed = ClusterFeed(state, partial(self._fed, state), source, terms, self._stale_after)
        self._feeds[name] = feed
        if placeholder:
            self._placeholders[name] = feed
        return feed

    def give_way(self, name: str) -> None:
        """Make a cluster's source, if it has one, a placeholder for the next."""
        if name in self._feeds and not self._feeds[name].retired:
            self._placeholders[name] = self._feeds[name]

    def unlist(self, name: str) -> None:
        """End a source and its cluster. What is stored of its reservations stays."""
        self.give_way(name)
        if name in self._placeholders:
            self._placeholders.pop(name).retired = True
            state = self._end(name)
            self._committed(records.commit_of(state, state.reservations.as_stored()))

    async def push(self, name: str, given: Inventory | NodeUpdate) -> Header:
        name = check_name(name or DEFAULT_CLUSTER, "cluster_name")
        whole, earlier = isinstance(given, Inventory), intake.Reading()

        async def plan(state: ClusterState) -> Edit:
            taking_over = whole and name in self._placeholders
            if name not in self.listed:
                if not whole:
                    raise NotFoundError(f"there is no cluster {name!r}: create it with PutCluster")
                self._check_room()
            elif not (state.pushed or taking_over):
                raise _fed_already(state)
            edit = await intake.read(state, given, Source(kind=SOURCE_KIND_PUSHED), earlier)
            if taking_over:
                # The store has none of the placeholder's nodes, even those that stay the same.
                covered = {*edit.removed, *(entry.supply.name for entry in edit.nodes)}
                edit.nodes += [entry for key, entry in state.nodes.items() if key not in covered]
            return edit

        placeholder = self._placeholders.get(name)
        async with placeholder.turn if placeholder else nullcontext():
            return await self.write(name, plan)

    async def delete(self, name: str, force: bool = False) -> None:
        async def plan(state: ClusterState) -> Commit:
            if not self.get(name).pushed:
                raise _fed_already(state)
            reservations = state.reservations
            holding = sorted(
                filter(reservations.is_live, reservations.current.keys() - reservations.handed_over)
            )
            if holding and not force:
                raise FailedPreconditionError(
                    f"capacity on {name} is held for the reservation{'s' * (len(holding) > 1)} "
                    f"{listed(holding)}: release what is held, or force the delete"
                )
            return Commit(name, {}, whole=True)

        if not name:
            raise InvalidRequestError.at("cluster_name", "name the cluster to delete")
        await self.write(check_name(name, "cluster_name"), plan)

    async def write(self, name: str, plan: Plan) -> Header:
        """Make the plan's change durable, then visible. Even no change confirms the state."""
        async with self._locks.setdefault(name, asyncio.Lock()):
            while True:
                version, state = self.store.version(name), self._state(name)
                header = state.header()
                try:
                    planned = await plan(state)
                except _FROM_THE_STATE:
                    if await self.store.commit(Commit(name, {}), version):
                        raise
                    continue
                expired = []
                if planned and isinstance(planned, Edit):
                    expired = state.reservations.complete(planned)
                if await self._journal.write(state, planned, version):
                    for key in expired:
                        log.info("reservation expired", extra={"cluster": name, "reservation": key})
                    if name in self.listed and not self.listed[name].pushed:
                        return state.header()
                    header.revision += bool(planned)
                    return header

    async def finish_confirming(self, name: str) -> Header:
        """A wide reservation's nodes are read over several revisions, with other calls between."""

        async def plan(state: ClusterState) -> Edit:
            return Edit(goes_on=bool(state.reservations.confirming))

        while (state := self._state(name)).reservations.confirming:
            if state.pushed:
                await self.write(name, plan)
            else:
                self._fed(state, Edit())
            await next_turn()
        return state.header()

    async def run(self) -> None:
        """Remove expired reservations, and store what sources have done to others."""
        while True:
            await asyncio.sleep(_HOUSEKEEPING_SECONDS)
            self._cut_off_at = (self._cut_off_at or time.monotonic()) if self.store.error else None
            self._clock.now()  # So that a jump is logged when it happens.
            try:
                for name in [name for name, state in self._reserved.items() if _untidy(state)]:
                    await self.finish_confirming(name)
                    await self.write(name, _tidying)
                    while self._state(name).reservations.expired():
                        await next_turn()
                        await self.write(name, _tidying)
            except RackfitError as error:
                log.warning("reservations cannot be tidied yet", extra={"error": str(error)})
                await asyncio.sleep(2)

    async def _arriving(self, commit: Commit) -> None:
        await self._journal.read_ahead(self.listed.get(commit.cluster), commit)

    def _committed(self, commit: Commit) -> None:
        name, record = commit.cluster, records.cluster_record(commit)
        state = self._state(name)
        if record and name in self._placeholders:
            self._placeholders.pop(name).retired = True
        elif name in self.listed and not state.pushed:
            record = None
        elif state.pushed and (record.epoch != state.epoch if record else commit.whole):
            self._end(name)
            state = self._state(name)
        edit = self._journal.edit_of(state, commit, record)
        if record:
            state.epoch = record.epoch
        state.reservations.leave_out_known(edit)
        if edit or (record and record.revision != state.revision):
            self._apply(state, edit, record.revision if record else state.revision + 1)

    def _end(self, name: str) -> ClusterState:
        state = self.listed.pop(name)
        self._reserved.pop(name, None)
        self.changed.add(name)
        state.delete()
        return state

    def _fed(self, state: ClusterState, edit: Edit) -> None:
        self._apply(state, edit, state.revision + 1)

    def _apply(self, state: ClusterState, edit: Edit, revision: int) -> None:
        state.apply(edit, revision)
        if state.reservations.stored:
            self._reserved[state.name] = state
        else:
            self._reserved.pop(state.name, None)
        if state.info.HasField("source"):
            self.listed[state.name] = state
            self.changed.add(state.name)

    def _state(self, name: str) -> ClusterState:
        known = self.listed.get(name) or self._reserved.get(name)
        return known or ClusterState(name, self._clock, self.store.shared)

    def _check_room(self) -> None:
        if len(self.listed) >= limits.CLUSTERS:
            raise LimitError(f"a server has at most {limits.CLUSTERS:,} clusters")


def _untidy(state: ClusterState) -> bool:
    # What a pushed cluster owes goes with its next write, and until then follows from the store.
    kept = state.reservations
    return bool(kept.confirming or kept.expired() or (not state.pushed and kept.owed()))


async def _tidying(state: ClusterState) -> Edit:
    edit = Edit() if state.pushed else state.reservations.owed()
    edit.reservations |= dict.fromkeys(state.reservations.expired())
    return edit


def _fed_already(state: ClusterState) -> FailedPreconditionError:
    source = state.info.source
    kind = SourceKind.Name(source.kind).removeprefix("SOURCE_KIND_").lower()
    remedy = "delete it first or use another name" if state.pushed else "use another cluster name"
    return FailedPreconditionError(
        f"cluster {state.name} has one source, {f'{kind} {source.origin}'.strip()}: {remedy}"
    )
