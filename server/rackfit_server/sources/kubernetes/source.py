"""The live Kubernetes source."""

import asyncio
import logging
from contextlib import aclosing
from importlib.util import find_spec

from rackfit_common.backoff import Backoff
from rackfit_common.errors import FailedPreconditionError, UnavailableError
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Node
from rackfit_proto.rackfit.v1.cluster_pb2 import NodeDetail
from rackfit_server.inventory.feed import Feed
from rackfit_server.inventory.model import Inventory
from rackfit_server.kubernetes.objects import KINDS, Kind
from rackfit_server.sources.kubernetes.kubeconfig import load_login
from rackfit_server.sources.kubernetes.nodes import Host
from rackfit_server.sources.kubernetes.settings import KubernetesSettings
from rackfit_server.sources.kubernetes.view import ClusterView

log = logging.getLogger(__name__)

_READ_PATIENCE_SECONDS = 60.0


class KubernetesSource:
    """Keeps a feed equal to a cluster. It writes to the cluster only with `write_labels`."""

    def __init__(self, settings: KubernetesSettings) -> None:
        """Raises a RackfitError when there is no usable kubeconfig, but makes no connection."""
        if not find_spec("httpx2"):
            raise FailedPreconditionError(
                "reading Kubernetes needs an extra; in rackfit's checkout, run "
                "`pip install '.[kubernetes]'`"
            )
        login = load_login(settings)
        self.origin, self.namespace = login.address, login.namespace
        self._settings = settings
        self._view = ClusterView(settings)
        self._changed = asyncio.Event()

    def enrich(self, node: Node, detail: NodeDetail | None) -> bool:
        """Add what an agent sees on a host: its fabric, HCA prefixes, processors and cards.

        False when Kubernetes does not know the node. The facts are then kept for when it appears.
        """
        self._changed.set()
        return self._view.put_host(node.name, Host.reported(node, detail))

    async def read(self) -> Inventory:
        return (await self.listed()).inventory()

    async def listed(self) -> ClusterView:
        """The cluster as it is now, with no watch. Raises UnavailableError if it cannot be read."""
        from rackfit_server.sources.kubernetes.api import Api
        from rackfit_server.sources.kubernetes.connection import describe
        from rackfit_server.sources.kubernetes.listing import Lister

        def give_up(_: Kind, cause: str) -> None:
            raise UnavailableError(cause)

        try:
            async with aclosing(Api(self._settings)) as api, asyncio.TaskGroup() as tasks:
                lister = Lister(api, self._view, _READ_PATIENCE_SECONDS, give_up)
                for kind in KINDS:
                    tasks.create_task(lister.list(kind))
        except Exception as failure:
            raise UnavailableError(f"{self.origin}: {describe(failure)}") from None
        return self._view

    async def run(self, feed: Feed) -> None:
        from rackfit_server.sources.kubernetes.api import Api
        from rackfit_server.sources.kubernetes.connection import describe
        from rackfit_server.sources.kubernetes.session import Session

        backoff, last_error, in_step = Backoff(first=0.25, longest=5), "", False
        while True:
            session = None
            try:
                async with aclosing(Api(self._settings)) as api:
                    session = Session(api, self._view, self._changed, feed, self._settings, in_step)
                    await session.run()
            except Exception as failure:
                error = describe(failure)
                feed.lost(error)
                in_step = session.in_step if session else in_step
                if session and session.proven:
                    backoff.reset()
                    last_error = ""
                if error != last_error:
                    log.warning("lost Kubernetes", extra={"origin": self.origin, "error": error})
                last_error = error
            await asyncio.sleep(backoff.pause())
