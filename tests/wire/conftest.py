from tests.rpc.outsider import client, server

__all__ = ["client", "server"]
