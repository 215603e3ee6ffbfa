"""Taking up a changed config file, token file, certificate or folder while the server runs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from rackfit_common.errors import RackfitError
from rackfit_common.reading.text_files import is_pipe, version_of
from rackfit_server.app.settings import Settings
from rackfit_server.sources.folders import files_in

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_RELOADED = ("access", "tls", "log", "clusters", "akash")

Step = Callable[[Settings], Awaitable[None]]
"""Puts one part of the settings in force, or raises RackfitError and changes nothing."""


class Reloader:
    """It polls, since change notices miss the swaps of a link that Kubernetes makes."""

    def __init__(
        self,
        settings: Settings,
        config: Path | None,
        folders: Iterable[Path],
        read: Callable[[], Settings],
    ) -> None:
        """Of `folders`, it follows those whose entries are clusters."""
        self.failed = False
        """Whether any part of the last reload was refused."""
        self.asked = asyncio.Event()
        self._settings, self._read = settings, read
        self._piped = config is not None and is_pipe(config)
        self._config = None if self._piped else config
        parents = {each.inventory.parent for each in settings.clusters.values() if each.inventory}
        self._folders = parents.intersection(folders)
        self._taken = self._versions()

    async def run(self, steps: Sequence[Step]) -> None:
        seen = self._taken
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self.asked.wait()
            before, seen = seen, await asyncio.to_thread(self._versions)
            # A file that changed since the last look may still be growing.
            if self.asked.is_set() or before == seen != self._taken:
                self.asked.clear()
                await self._reload(steps)

    async def _reload(self, steps: Sequence[Step]) -> None:
        """Each part stands alone, so that a slip in one does not keep a revoked token alive."""
        self.failed, before = False, await asyncio.to_thread(self._versions)
        await self._try(self._reread())
        self._taken = {
            file: before.get(file, version)
            for file, version in (await asyncio.to_thread(self._versions)).items()
        }
        for step in steps:
            await self._try(step(self._settings))
        if not self.failed:
            log.info("reloaded")

    async def _try(self, work: Awaitable[None]) -> None:
        try:
            await work
        except RackfitError as error:
            self.failed = True
            log.error("not reloaded, so the last good settings stay", extra={"error": str(error)})

    async def _reread(self) -> None:
        if self._piped or not (self._config or self._folders or self._settings.akash.files()):
            return
        old, new = self._settings, await asyncio.to_thread(self._read)
        changed = [key for key in new.__struct_fields__ if getattr(old, key) != getattr(new, key)]
        fixed = [key for key in changed if key not in _RELOADED]
        # A port cannot start or stop using TLS, or asking for certificates.
        if (not old.tls.cert, not old.tls.client_ca) != (not new.tls.cert, not new.tls.client_ca):
            fixed.append("tls")
        if fixed:
            self.failed = True
            log.error("these settings change only at a restart", extra={"keys": ",".join(fixed)})
        self._settings = replace(new, **{key: getattr(old, key) for key in fixed})

    def _versions(self) -> dict[Path, object]:
        tls = self._settings.tls
        files = self._config, tls.cert, tls.key, tls.client_ca, *self._settings.access.token_files()
        versions = {
            file: _version(file) for file in (*files, *self._settings.akash.files()) if file
        }
        return versions | {folder: self._entries(folder) for folder in self._folders}

    def _entries(self, folder: Path) -> object:
        """Each source follows its own file, but one that was refused has no source yet."""
        try:
            return [*map(_version, files_in(folder))] if self.failed else set(folder.iterdir())
        except (OSError, RackfitError):
            return None


def _version(file: Path) -> object:
    try:
        return version_of(file)
    except OSError:
        return None
