"""Taking up a changed config file, token file or certificate while the server runs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from rackfit_common.errors import RackfitError
from rackfit_common.reading.text_files import is_pipe, version_of
from rackfit_server.app.settings import Settings

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_RELOADED = ("access", "tls", "log", "clusters", "akash")

Step = Callable[[Settings], Awaitable[None]]
"""Puts one part of the settings in force, or raises RackfitError and changes nothing."""


class Reloader:
    """It polls, since change notices miss the swaps of a link that Kubernetes makes."""

    def __init__(
        self, settings: Settings, config: Path | None, read: Callable[[], Settings]
    ) -> None:
        self.failed = False
        """Whether any part of the last reload was refused."""
        self.asked = asyncio.Event()
        self._settings, self._read = settings, read
        self._piped = config is not None and is_pipe(config)
        self._config = None if self._piped else config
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
        if not (self._config or (self._settings.akash.files() and not self._piped)):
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
        return {file: _version(file) for file in (*files, *self._settings.akash.files()) if file}


def _version(file: Path) -> object:
    try:
        return version_of(file)
    except OSError:
        return None
