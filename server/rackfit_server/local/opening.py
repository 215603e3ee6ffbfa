"""A local service that starts with the inventories that `Client.local` was given."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from rackfit import Client, Cluster, Snapshot
from rackfit_common.errors import InvalidRequestError
from rackfit_common.reading.given import text_of
from rackfit_server.local.channels import AsyncChannel, Channel
from rackfit_server.local.service import Service
from rackfit_server.sources.files import parse_inventory, read_inventory
from rackfit_server.sources.kubernetes.settings import KubernetesSettings


def open_channel(
    inventories: Mapping[str, Any], assume_empty: bool, awaited: bool
) -> tuple[Channel, Callable[[], None]]:
    """With what stops its service. An `awaited` one is given at once, and its calls wait."""
    service = Service()
    fill = partial(_fill, service, inventories, KubernetesSettings(assume_empty=assume_empty))
    if awaited:
        filled = ThreadPoolExecutor(1, "rackfit-reading").submit(fill)
        return AsyncChannel(service, filled), service.close
    try:
        fill()
    except BaseException:
        service.close()
        raise
    return Channel(service), service.close


def _fill(service: Service, inventories: Mapping[str, Any], dump: KubernetesSettings) -> None:
    for name, given in inventories.items():
        if isinstance(given, Cluster | Snapshot):
            channel: Any = Channel(service)
            Client(channel=channel).put_cluster(given, cluster_name=name)
        elif isinstance(given, str) and "\n" in given:
            raise InvalidRequestError.at("inventory", "a str is a path; give text as bytes")
        elif isinstance(given, str | os.PathLike):
            service.put(name, read_inventory(Path(given).expanduser(), dump))
        else:
            service.put(name, parse_inventory(*text_of(given, "inventory"), dump))
