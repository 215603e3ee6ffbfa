"""What the server does to its whole process."""

import gc
import logging
import os
import resource
import sys
import threading
from contextlib import suppress

# A call takes the GIL several times, and each time waits this long for a busy worker thread.
_SWITCH_SECONDS = 0.0001
# At the usual 700, reading a large cluster spends a fifth of its time collecting nothing.
_ALLOCATIONS_PER_COLLECTION = 20_000
_THREAD_EXIT_SECONDS = 0.2


def tune_process() -> None:
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    # Each watcher and each peer takes a socket, and the usual soft limit is 1,024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def freeze_heap() -> None:
    """Keep later collections from walking numba's objects, which pauses every call."""
    gc.collect()
    gc.freeze()


def abandon_threads() -> None:
    """Exit now if a compile or a search still runs. Neither can be stopped, and Python waits."""
    for thread in threading.enumerate():
        if not thread.daemon and thread is not threading.current_thread():
            thread.join(_THREAD_EXIT_SECONDS)
            if thread.is_alive():
                logging.shutdown()
                os._exit(0)
