import pytest

from rackfit_server.store.opening import open_store
from tests.support.etcd import running_etcd
from tests.support.stores import Owner


@pytest.fixture(scope="module")
def etcd():
    with running_etcd() as running:
        yield running


@pytest.fixture(scope="module")
def _three_members():
    with running_etcd(3) as running:
        yield running


@pytest.fixture
def trio(_three_members):
    """A three-member etcd, whatever the last test did to it."""
    _three_members.heal()
    return _three_members


@pytest.fixture
async def opened():
    """Opens stores, with the arguments of `open_store`, and closes them after the test."""
    owners = []

    async def open_one(url=None, data=None, **settings):
        owner = Owner(open_store(url, data, **settings))
        await owner.store.open(owner.apply)
        owners.append(owner)
        return owner

    yield open_one
    for owner in owners:
        await owner.store.close()
