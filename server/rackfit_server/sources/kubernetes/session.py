"""One spell of contact with an API server: list everything, then follow it until a failure."""

import asyncio
from collections.abc import Iterable
from contextlib import aclosing
from http import HTTPStatus

from rackfit_common.errors import InvalidRequestError
from rackfit_server.inventory.feed import Feed
from rackfit_server.inventory.model import NodeUpdate
from rackfit_server.kubernetes.objects import KINDS, Kind
from rackfit_server.sources.kubernetes.api import Api
from rackfit_server.sources.kubernetes.connection import ApiError
from rackfit_server.sources.kubernetes.labels import label_changes
from rackfit_server.sources.kubernetes.listing import Lister, can_do_without
from rackfit_server.sources.kubernetes.settings import KubernetesSettings
from rackfit_server.sources.kubernetes.view import ClusterView

_SHORTEST_WATCH_SECONDS = 0.5


class Session:
    def __init__(
        self,
        api: Api,
        view: ClusterView,
        changed: asyncio.Event,
        feed: Feed,
        settings: KubernetesSettings,
        in_step: bool,
    ) -> None:
        """`changed` is set by whoever changes the view. `in_step` is from the last session."""
        self._api, self._view, self._changed = api, view, changed
        self._feed, self._settings = feed, settings
        self._lister = Lister(api, view, 1.5 * settings.watch_seconds, self._fall_behind)
        self._behind = set(KINDS)
        """The kinds of which the view may be out of date. Nothing goes out until there are none."""
        self._loss = ""
        self._to_label: set[str] = set()
        self._labels_due = asyncio.Event()
        self.in_step = in_step
        """Whether the feed has all that the view has given out, and so needs only its changes."""
        self.proven = False
        """Whether a watch has run its course, which listing alone does not show to be allowed."""

    async def run(self) -> None:
        """Ends only by raising an ExceptionGroup."""
        async with asyncio.TaskGroup() as tasks:
            for kind in KINDS:
                tasks.create_task(self._follow(kind))
            tasks.create_task(self._publish())
            if self._settings.write_labels:
                tasks.create_task(self._write_labels())

    async def _follow(self, kind: Kind) -> None:
        while True:
            try:
                version = await self._lister.list(kind)
                self._catch_up(kind)
                if version is not None:
                    await self._watch(kind, version)
            except ApiError as error:
                if error.code == HTTPStatus.GONE:
                    # Deletions may have been missed, so only a new list will do.
                    cause = f"the watch of {kind.plural()} fell behind; listing them again"
                    self._fall_behind(kind, cause)
                    await asyncio.sleep(_SHORTEST_WATCH_SECONDS)
                    continue
                if not can_do_without(kind, error):
                    raise
            await asyncio.sleep(self._settings.watch_seconds)

    async def _watch(self, kind: Kind, version: str) -> None:
        async def for_a_while() -> None:
            nonlocal version
            async with aclosing(self._api.watch(kind, version)) as changes:
                async for item in changes:
                    version = item.version or version
                    if item.key:
                        self._view.put(kind, item.key, self._lister.digest(kind, item))
                    self._catch_up(kind)

        clock = asyncio.get_running_loop().time
        while True:
            earliest = clock() + _SHORTEST_WATCH_SECONDS
            await self._lister.patiently(kind, for_a_while)
            self._catch_up(kind)
            self.proven = True
            await asyncio.sleep(max(earliest - clock(), 0))

    def _fall_behind(self, kind: Kind, cause: str) -> None:
        self._behind.add(kind)
        self._loss = cause
        self._feed.lost(cause)

    def _catch_up(self, kind: Kind) -> None:
        self._behind.discard(kind)
        self._changed.set()

    async def _publish(self) -> None:
        """Events that arrive while the feed is busy, or in one read, go out as one update."""
        first = True
        while True:
            await self._changed.wait()
            self._changed.clear()
            if self._behind:
                continue
            lost, self._loss = first or bool(self._loss), ""
            in_step, self.in_step = self.in_step, False
            try:
                if not in_step:
                    await self._feed.replace(self._view.inventory())
                elif update := self._view.changes() or (lost and NodeUpdate()):
                    await self._feed.update(update)
                    self._label(node.name for node in update.nodes)
                if first or not in_step:
                    self._label([*self._view.machines, *self._view.excluded])
                first, self.in_step = False, True
            except InvalidRequestError as error:
                # Nothing more can go out until the fault is gone, so the state must age.
                self._feed.lost(f"the cluster's inventory was refused: {error}")
            if self._loss:
                # It came while the feed was busy, and the data has just said that all is well.
                self._feed.lost(self._loss)

    def _label(self, names: Iterable[str]) -> None:
        if self._settings.write_labels:
            self._to_label.update(names)
            self._labels_due.set()

    async def _write_labels(self) -> None:
        while True:
            await self._labels_due.wait()
            self._labels_due.clear()
            names, self._to_label = self._to_label, set()
            failed = [name for name in sorted(names) if not await self._write_labels_of(name)]
            if failed:
                await asyncio.sleep(self._settings.watch_seconds)
                self._label(failed)

    async def _write_labels_of(self, name: str) -> bool:
        written = True
        if patch := label_changes(self._view, name):
            try:
                await self._api.label_node(name, patch)
            except ApiError as error:
                if error.wait:
                    await asyncio.sleep(error.wait)
                    self._label([name])
                    return True
                written = error.code == HTTPStatus.NOT_FOUND
        cause = "Akash's labels cannot be written; rackfit needs the verb patch on nodes"
        if self._view.notes.put(cause, name, applies=not written):
            self._changed.set()
        return written
