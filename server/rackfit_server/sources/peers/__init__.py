"""Following an Akash inventory operator, an Akash provider or another rackfit."""

from rackfit_server.sources.peers.settings import PeerSettings
from rackfit_server.sources.peers.source import PeerSource

__all__ = ["PeerSettings", "PeerSource"]
