"""Listing, watching and patching over the Kubernetes API. Objects stay undecoded."""

from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import msgspec

from rackfit_server.kubernetes.objects import Kind, Node, Pod
from rackfit_server.sources.kubernetes.connection import ApiError, Connection, Status
from rackfit_server.sources.kubernetes.kubeconfig import load_login
from rackfit_server.sources.kubernetes.settings import KubernetesSettings

T = TypeVar("T")

PAGE_SIZE = 500
_ANSWER_SECONDS = 60
# Pods with no node are needed too: one may be nominated to a node.
_UNFINISHED_PODS = "status.phase!=Succeeded,status.phase!=Failed"


class _Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(name="continue", default="")


class _Envelope(msgspec.Struct):
    """A list, or the part of an object that is readable even when the rest is not."""

    metadata: _Metadata
    items: list[msgspec.Raw] | None = None


class _Version(msgspec.Struct):
    version: str


class _Group(msgspec.Struct):
    versions: tuple[_Version, ...] = ()


class _Resource(msgspec.Struct):
    name: str


class _Resources(msgspec.Struct):
    resources: tuple[_Resource, ...] = ()


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Item(NamedTuple):
    key: str
    """Empty in a bookmark, which only moves the version on."""
    json: msgspec.Raw | None
    """None when the object is gone."""
    version: str


class Page(NamedTuple):
    items: list[Item]
    version: str
    next_page: str


class Api:
    def __init__(self, settings: KubernetesSettings, *, unbound: bool = False) -> None:
        """With `unbound`, the only pods that it sees are those with no node.

        The kubeconfig is read again each time, since credentials are rotated.
        """
        self._pods = _UNFINISHED_PODS + ",spec.nodeName=" * unbound
        self._connection = Connection(load_login(settings))
        self._watch_seconds = settings.watch_seconds
        self._paths: dict[Kind, str] = {}
        """Of the kinds that are known to be served."""

    async def aclose(self) -> None:
        await self._connection.aclose()

    async def page(self, kind: Kind, token: str) -> Page:
        """Some objects of a kind. The pages that follow from an empty token are of one version."""
        try:
            return await self._page(kind, self._paths.get(kind, kind.path), token)
        except ApiError as error:
            if token or error.code != HTTPStatus.NOT_FOUND or not await self._discover(kind):
                raise
            # As in a dump, a kind is read at whichever version the cluster has it.
            return await self._page(kind, self._paths[kind], "")

    async def serves(self, kind: Kind) -> bool:
        """Rights are checked first, so a kind can be forbidden and yet not exist."""
        return not kind.group() or kind in self._paths or await self._discover(kind)

    async def _discover(self, kind: Kind) -> bool:
        """Find the best version that serves it, if any does. As a rule, any account may ask."""
        self._paths.pop(kind, None)
        with _unless_absent():
            group = f"apis/{kind.group()}"
            for each in (await self._get(group, _Group)).versions:
                version = f"{group}/{quote(each.version, safe='')}"
                if _Resource(kind.plural()) in (await self._get(version, _Resources)).resources:
                    self._paths[kind] = f"{version}/{kind.plural()}"
                    break
        return kind in self._paths

    async def _page(self, kind: Kind, path: str, token: str) -> Page:
        params = (
            self._selection(kind) | {"limit": PAGE_SIZE} | ({"continue": token} if token else {})
        )
        page = await self._get(path, _Envelope, params)
        self._paths[kind] = path
        items = [_item(raw) for raw in page.items or ()]
        return Page(items, page.metadata.resource_version, page.metadata.next_page)

    async def watch(self, kind: Kind, version: str) -> AsyncGenerator[Item, None]:
        """Changes after a version, for a while.

        The server is asked to end the watch on time. If it does not, the connection is dead.
        """
        seconds = self._watch_seconds
        params: dict[str, Any] = self._selection(kind) | {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": seconds,
        }
        path = self._paths.get(kind, kind.path)
        async with self._connection.request("GET", path, params, 1.5 * seconds) as response:
            # Split as bytes: text would also break at characters that JSON leaves unescaped.
            rest = b""
            async for chunk in response.aiter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in filter(None, lines):
                    yield _change(msgspec.json.decode(line, type=_Event))

    async def label_node(self, name: str, labels: Mapping[str, str | None]) -> None:
        """Set some labels, and remove those whose value is None."""
        await self._patch(f"{Node.path}/{quote(name, safe='')}", {"metadata": {"labels": labels}})

    async def patch_pod(self, key: str, patch: Mapping[str, Any]) -> None:
        await self._patch(_pod_path(key), patch)

    async def get_pod(self, key: str) -> Pod | None:
        with _unless_absent():
            return await self._get(_pod_path(key), Pod)
        return None

    async def _get(self, path: str, shape: type[T], params: Mapping[str, Any] = {}) -> T:
        async with self._connection.request("GET", path, params, _ANSWER_SECONDS) as response:
            return msgspec.json.decode(await response.aread(), type=shape)

    async def _patch(self, path: str, patch: Mapping[str, Any]) -> None:
        body, params = msgspec.json.encode(patch), {"fieldManager": "rackfit"}
        async with self._connection.request("PATCH", path, params, _ANSWER_SECONDS, body) as reply:
            await reply.aread()

    def _selection(self, kind: Kind) -> dict[str, Any]:
        return {"fieldSelector": self._pods} if kind is Pod else {}


@contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.code != HTTPStatus.NOT_FOUND:
            raise


def _pod_path(key: str) -> str:
    namespace, name = (quote(part, safe="") for part in key.split("/", 1))
    return f"api/v1/namespaces/{namespace}/pods/{name}"


def _item(raw: msgspec.Raw) -> Item:
    metadata = msgspec.json.decode(raw, type=_Envelope).metadata
    key = f"{metadata.namespace}/{metadata.name}".removeprefix("/")
    return Item(key, raw, metadata.resource_version)


def _change(event: _Event) -> Item:
    if event.type == "ERROR":
        raise ApiError(msgspec.json.decode(event.object, type=Status))
    item = _item(event.object)
    return item._replace(json=None) if event.type == "DELETED" else item
