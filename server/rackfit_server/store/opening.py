"""Choosing a store from the server's options."""

import os
from importlib.util import find_spec
from pathlib import Path

from rackfit._errors import FailedPreconditionError
from rackfit_server.store.contract import Store
from rackfit_server.store.settings import EtcdSettings, etcd_access
from rackfit_server.store.sqlite.store import SqliteStore

__all__ = ["EtcdSettings", "default_folder", "open_store"]

_NO_SETTINGS = EtcdSettings()


def default_folder() -> Path:
    base = Path(os.environ.get("XDG_DATA_HOME", ""))
    return (base if base.is_absolute() else Path.home() / ".local/share") / "rackfit"


def open_store(url: str | None, data: Path | None, etcd: EtcdSettings = _NO_SETTINGS) -> Store:
    """The etcd at `url`, else SQLite under `data`. The caller still has to `open` it."""
    if not url:
        return SqliteStore(data.expanduser() if data else default_folder())
    access = etcd_access(url, etcd)
    if not find_spec("aetcd"):
        raise FailedPreconditionError("an etcd store needs an extra: pip install 'rackfit[etcd]'")
    from rackfit_server.store.etcd.store import EtcdStore

    return EtcdStore(access)
