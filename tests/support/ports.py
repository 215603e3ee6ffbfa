"""Loopback ports for programs that cannot pick their own."""

import socket
from contextlib import ExitStack


def free_ports(count):
    """Distinct ports that were free a moment ago."""
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]
