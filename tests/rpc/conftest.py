from tests.rpc.outsider import client, server
from tests.rpc.programs import provider

__all__ = ["client", "provider", "server"]
