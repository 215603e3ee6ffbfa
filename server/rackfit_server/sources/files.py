"""An inventory from a file, read once or kept current."""

import asyncio
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rackfit_common.errors import InvalidRequestError, RackfitError, Violation
from rackfit_common.reading import captures, unparsed
from rackfit_common.reading.documents import CutShortError, parse_documents
from rackfit_common.reading.text_files import display_name, read_text, version_of
from rackfit_proto.rackfit.v1.cluster_pb2 import ClusterObject
from rackfit_server.formats.snapshots import read_snapshots
from rackfit_server.inventory.checks import check_inventory
from rackfit_server.inventory.feed import Feed
from rackfit_server.inventory.model import Inventory
from rackfit_server.inventory.notes import naming
from rackfit_server.kubernetes.cluster_objects import read_objects
from rackfit_server.sources import folders
from rackfit_server.sources.kubernetes.dump import is_kubernetes, read_dump
from rackfit_server.sources.kubernetes.settings import KubernetesSettings

_log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_DEFAULTS = KubernetesSettings()
_Version = list[tuple[int, ...]] | None


def read_inventory(
    path: str | Path, kubernetes: KubernetesSettings = _DEFAULTS, *, whole: bool = False
) -> Inventory:
    """Read and check an inventory file of any kind, or a folder that holds one Kubernetes dump.

    `-` is standard input, and `whole` refuses a stream that is cut off. Raises
    InvalidRequestError, which names the file, the place and the cause.
    """
    if str(path) != "-" and os.path.isdir(path):  # noqa: PTH112
        return _inventory(folders.parts_in(Path(path)), str(path), kubernetes)
    return parse_inventory(read_text(path), display_name(path), kubernetes, whole=whole)


def parse_inventory(
    text: str, filename: str, kubernetes: KubernetesSettings = _DEFAULTS, *, whole: bool = False
) -> Inventory:
    """`read_inventory`, for text that is at hand."""
    with suppress(InvalidRequestError):
        if document := unparsed.with_unparsed_nodes(text):
            return _inventory([document], filename, kubernetes)
    try:
        documents = parse_documents(captures.without_grpcurl_ending(text), filename)
        return _inventory(documents, filename, kubernetes)
    except InvalidRequestError as error:
        if dump := captures.last_log_dump(text, filename):
            return _inventory(parse_documents(dump, filename), filename, kubernetes)
        # In a Kubernetes dump the missing part is pods or nodes, not a later copy of the rest.
        before = error.whole if isinstance(error, CutShortError) else ()
        if whole or not before or any(map(is_kubernetes, before)):
            raise
    inventory = _inventory(before, filename, kubernetes)
    note = "The last message is cut short, so this is the state before it."
    return replace(inventory, notes=[*inventory.notes, note])


def _inventory(
    documents: Sequence[Any], filename: str, kubernetes: KubernetesSettings
) -> Inventory:
    is_dump = any(map(is_kubernetes, documents))
    inventory = None if is_dump else read_snapshots(documents, filename)
    try:
        inventory = inventory or read_dump(documents, kubernetes)
        check_inventory(inventory, amounts=is_dump)
        if inventory.objects and not is_dump:
            kept = read_objects(inventory.objects).values()
            inventory = replace(
                inventory, objects=[ClusterObject.FromString(k.encoded) for k in kept]
            )
    except InvalidRequestError as error:
        faults = [Violation(f"{filename}: {field}", cause) for field, cause in error.violations]
        raise InvalidRequestError.of(faults or [Violation(filename, str(error))]) from None
    return replace(inventory, checked=True)


class FileSource:
    """Follows a file through edits, renames and swaps of a symbolic link.

    It polls, since change notices miss network mounts and links higher up the path.
    """

    def __init__(self, path: str | Path, kubernetes: KubernetesSettings = _DEFAULTS) -> None:
        self.origin = display_name(path)
        self._path = Path(path)
        self._kubernetes = kubernetes
        self._error = ""
        self._loaded: tuple[_Version, Inventory] | None = None

    def load(self) -> None:
        """Read the file ahead of `run`, so that a bad one raises InvalidRequestError at once."""
        self._loaded = self._version(), read_inventory(self._path, self._kubernetes)

    async def run(self, feed: Feed) -> None:
        if self._loaded:
            seen, settled = self._loaded[0], True
            await feed.replace(self._loaded[1])
            self._loaded = None
        else:
            seen = await asyncio.to_thread(self._version)
            settled = await self._reload(feed, seen)
        while True:
            await asyncio.sleep(_POLL_SECONDS if settled else _POLL_SECONDS / 2)
            before, seen = seen, await asyncio.to_thread(self._version)
            # A file that changed since the last look may still be growing.
            settled = seen == before and (settled or await self._reload(feed, seen))

    async def _reload(self, feed: Feed, version: _Version) -> bool:
        """Whether it is done with this version. A disk or a mount may yet recover."""
        try:
            read = await asyncio.to_thread(read_inventory, self._path, self._kubernetes, whole=True)
            if await asyncio.to_thread(self._version) != version:
                return False
            await feed.replace(read)
        except RackfitError as error:
            if str(error) != self._error:
                _log.warning("inventory file refused", extra={"error": str(error)})
            self._error = str(error)
            feed.lost(naming("the file cannot be used", self._error))
            return not isinstance(error.__cause__, OSError)
        self._error = ""
        return True

    def _version(self) -> _Version:
        try:
            is_folder = str(self._path) != "-" and self._path.is_dir()
            return [*map(version_of, folders.files_in(self._path) if is_folder else [self._path])]
        except (OSError, InvalidRequestError):
            return None
