"""The live Kubernetes source."""

import asyncio
import logging
import random
from contextlib import aclosing
from importlib.util import find_spec

from rackfit._errors import FailedPreconditionError
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Node
from rackfit_proto.rackfit.v1.cluster_pb2 import NodeDetail
from rackfit_server.inventory.feed import Feed
from rackfit_server.sources.kubernetes.nodes import Host
from rackfit_server.sources.kubernetes.settings import KubernetesSettings
from rackfit_server.sources.kubernetes.view import ClusterView

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS = 0.25
_LONGEST_RETRY_SECONDS = 5.0


class KubernetesSource:
    """Keeps a feed equal to a cluster. It writes to the cluster only with `write_labels`."""

    def __init__(self, settings: KubernetesSettings) -> None:
        """Raises a RackfitError when there is no usable kubeconfig, but makes no connection."""
        if not find_spec("lightkube"):
            raise FailedPreconditionError(
                "watching Kubernetes needs an extra: pip install 'rackfit[kubernetes]'"
            )
        from rackfit_server.sources.kubernetes.kubeconfig import address_of, load_config

        self.origin = address_of(load_config(settings))
        self._settings = settings
        self._view = ClusterView(settings)
        self._changed = asyncio.Event()

    def enrich(self, node: Node, detail: NodeDetail | None) -> bool:
        """Add what an agent sees on a host: its fabric, HCA prefixes, processors and cards.

        False when Kubernetes does not know the node. The facts are then kept for when it appears.
        """
        self._changed.set()
        return self._view.put_host(node.name, Host.reported(node, detail))

    async def run(self, feed: Feed) -> None:
        from rackfit_server.sources.kubernetes.api import Api, describe
        from rackfit_server.sources.kubernetes.kubeconfig import load_config
        from rackfit_server.sources.kubernetes.session import Session

        settings = self._settings
        pause, last_error = _FIRST_RETRY_SECONDS, ""
        while True:
            session = None
            try:
                # Read again each time, since credentials are rotated.
                async with aclosing(Api(load_config(settings), settings.watch_seconds)) as api:
                    session = Session(api, self._view, self._changed, feed, settings)
                    await session.run()
            except Exception as failure:
                error = describe(failure)
                feed.lost(error)
                if session and session.proven:
                    pause, last_error = _FIRST_RETRY_SECONDS, ""
                if error != last_error:
                    log.warning("lost Kubernetes", extra={"origin": self.origin, "error": error})
                last_error = error
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_RETRY_SECONDS)
