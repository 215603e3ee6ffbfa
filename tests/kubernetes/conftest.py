import pytest

from tests.support.kubernetes import running_kubernetes


@pytest.fixture(scope="session")
def api_server():
    with running_kubernetes() as cluster:
        yield cluster


@pytest.fixture
def kube(api_server):
    """An empty cluster."""
    api_server.clear()
    return api_server
