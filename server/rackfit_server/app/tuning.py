"""Settings of the whole process that keep the event loop quick."""

import gc
import resource
import sys
from contextlib import suppress

# A call takes the GIL several times, and each time waits this long for a busy worker thread.
_SWITCH_SECONDS = 0.0001


def tune_process() -> None:
    sys.setswitchinterval(_SWITCH_SECONDS)
    # Each watcher and each peer takes a socket, and the usual soft limit is 1,024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def freeze_heap() -> None:
    """Keep later collections from walking numba's objects, which pauses every call."""
    gc.collect()
    gc.freeze()
