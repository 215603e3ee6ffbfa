"""Real servers on one store, called through raw stubs."""

import signal
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import grpc

from rackfit_proto.rackfit.v1.service_pb2_grpc import InventoryServiceStub
from tests.support.server import running_server


class Replica:
    def __init__(self, stack, args, data):
        self._stack, self._args, self._data = stack, args, data

    def start(self):
        self.server = self._stack.enter_context(running_server(*self._args, data=self._data))
        self.channel = self._stack.enter_context(grpc.insecure_channel(self.server.address))
        self.stub = InventoryServiceStub(self.channel)

    def kill(self):
        self.server.stop(signal.SIGKILL)


@contextmanager
def running_replicas(*urls):
    """A server for each store URL. None stands for SQLite in a folder of its own."""
    with tempfile.TemporaryDirectory(prefix="rackfit-") as folder, ExitStack() as stack:
        replicas = [
            Replica(stack, ["--no-host", *(["--store", url] if url else [])], Path(folder, str(n)))
            for n, url in enumerate(urls)
        ]
        for replica in replicas:
            replica.start()
        yield replicas


def one_url_a_member(etcd, prefix):
    """URLs of one store, each of which tries another member first."""
    members = etcd.members
    return [etcd.url(prefix, members[n:] + members[:n]) for n in range(len(members))]
