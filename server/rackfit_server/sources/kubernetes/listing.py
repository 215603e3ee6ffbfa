"""Reading every object of a kind into a view, at the pace that the API server asks for."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import TypeVar

import msgspec

from rackfit_common.errors import InvalidRequestError
from rackfit_server.kubernetes.documents import field
from rackfit_server.kubernetes.objects import (
    CONTEXT_KINDS,
    STORAGE_KINDS,
    Kind,
    Pod,
    ResourceSlice,
)
from rackfit_server.sources.kubernetes.api import Api, Item
from rackfit_server.sources.kubernetes.connection import ApiError
from rackfit_server.sources.kubernetes.digests import Digest, Unreadable
from rackfit_server.sources.kubernetes.view import ClusterView

T = TypeVar("T")

_UNDECIDED = "cannot be listed, so a question that needs them is undecided"
_NO_SLICES = "cannot be listed, so GPUs that only claims can ask for are not known"


class Lister:
    def __init__(
        self, api: Api, view: ClusterView, patience: float, held_up: Callable[[Kind, str], None]
    ) -> None:
        """`held_up` is told when one request has to wait for more than `patience` seconds."""
        self._api, self._view = api, view
        self._patience, self._held_up = patience, held_up

    async def list(self, kind: Kind) -> str | None:
        """Gives the version to watch from, or None for a kind that can be done without."""
        digests: dict[str, Digest] = {}
        token = ""
        try:
            while True:
                page = await self.patiently(kind, partial(self._api.page, kind, token))
                digests.update((item.key, self.digest(kind, item)) for item in page.items)
                if not (token := page.next_page):
                    break
        except ApiError as error:
            if not can_do_without(kind, error):
                raise
            # A cluster that does not know a kind has none of it.
            self._put(kind, {} if await self._is_absent(kind, error) else None)
            return None
        self._put(kind, digests)
        return page.version

    async def _is_absent(self, kind: Kind, refusal: ApiError) -> bool:
        if refusal.code == HTTPStatus.FORBIDDEN:
            with suppress(ApiError):
                return not await self.patiently(kind, partial(self._api.serves, kind))
        return refusal.code == HTTPStatus.NOT_FOUND

    def _put(self, kind: Kind, digests: dict[str, Digest] | None) -> None:
        cause = _NO_SLICES if kind is ResourceSlice else _UNDECIDED
        self._view.notes.put(cause, kind.plural(), applies=digests is None)
        self._view.put_all(kind, digests, forbidden=digests is None)

    async def patiently(self, kind: Kind, request: Callable[[], Awaitable[T]]) -> T:
        """Repeat a request for as long as it is throttled."""
        waited = 0.0
        while True:
            try:
                return await request()
            except ApiError as error:
                if not error.wait:
                    raise
                waited += error.wait
                if waited > self._patience:
                    self._held_up(kind, f"still waiting for {kind.plural()}, as {error}")
                await asyncio.sleep(error.wait)

    def digest(self, kind: Kind, item: Item) -> Digest:
        if item.json is None:
            return None
        try:
            return self._view.digest(msgspec.json.decode(item.json, type=kind))
        except (msgspec.ValidationError, InvalidRequestError) as error:
            node = field(msgspec.json.decode(item.json), "spec", "nodeName") if kind is Pod else ""
            return Unreadable(str(error)[:200], node or "")


def can_do_without(kind: Kind, error: ApiError) -> bool:
    if error.code in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
        return kind in CONTEXT_KINDS
    # Such as a custom kind whose conversion webhook is down. Pools should not come and go.
    broken = error.code >= HTTPStatus.INTERNAL_SERVER_ERROR
    return broken and kind in CONTEXT_KINDS and kind not in STORAGE_KINDS
