"""The rackfit SDK: what GPU clusters have free, and what fits on them.

with rackfit.Client("127.0.0.1:8081") as client:
    group = client.fit(gpu=8, gpu_model="h100", replicas=2).groups[0]
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rackfit._public import *  # noqa: F403
else:
    # Loaded on first use, so that commands which call no server do not wait for gRPC.

    def __getattr__(name):
        if name == "__all__" or not name.startswith("_"):
            loaded = vars(import_module("rackfit._public"))
            public = {key: value for key, value in loaded.items() if not key.startswith("_")}
            globals().update(public, __all__=sorted(public))
        if name not in globals():
            raise AttributeError(f"module 'rackfit' has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return __getattr__("__all__")
