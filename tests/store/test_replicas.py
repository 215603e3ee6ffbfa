"""Real servers that share an etcd."""

import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import rackfit
from rackfit_proto.rackfit.v1.service_pb2 import WatchRequest
from tests.support import build
from tests.support.etcd import running_etcd
from tests.support.replicas import running_replicas
from tests.support.seeds import only_in_ci
from tests.support.stores import noise

SERVING = health_pb2.HealthCheckResponse.SERVING


@pytest.fixture(scope="module")
def etcd():
    with running_etcd(3) as running:
        yield running


@pytest.fixture(scope="module")
def replicas(etcd):
    """Each can reach one member only."""
    with running_replicas(*(etcd.url("r", [member]) for member in etcd.members)) as running:
        yield running


@pytest.fixture
def clients(etcd, replicas, request):
    etcd.heal()
    for replica in replicas:
        wait_for_health(replica, serving=True)
    made = [
        rackfit.Client(channel=replica.channel, cluster_name=request.node.name, timeout=60)
        for replica in replicas
    ]
    yield made
    for client in made:
        client.close()


def wait_for_health(replica, serving):
    stub = health_pb2_grpc.HealthStub(replica.channel)
    for reply in stub.Watch(health_pb2.HealthCheckRequest(), timeout=30):
        if (reply.status == SERVING) == serving:
            return


def a_follower(etcd):
    """The number of a member whose loss causes no election."""
    return (etcd.members.index(etcd.leader()) + 1) % len(etcd.members)


def race(clients):
    """48 callers ask for 3 GPUs each, of four nodes with 8."""
    cluster = build.cluster(*(build.node(f"n{n}", gpu=8) for n in range(4)))
    clients[0].put_cluster(cluster)

    def reserve(n):
        return clients[n % len(clients)].reserve(f"r{n}", gpu=3)

    with ThreadPoolExecutor(48) as pool:
        replies = list(pool.map(reserve, range(48)))
    won = [reply.reservation for reply in replies if reply.fit.verdict == rackfit.VERDICT_FITS]
    assert sorted(hold.node for each in won for hold in each.holds) == sorted(
        2 * [node.name for node in cluster.nodes]
    )
    for client in clients:
        assert not client.release("never-made")
        assert client.list_reservations() == sorted(won, key=lambda each: each.reservation_id)


def test_racing_clients_take_exactly_what_one_server_has():
    with running_replicas(None) as (replica,), rackfit.Client(replica.server.address) as client:
        race([client])


def test_racing_clients_take_exactly_what_three_replicas_have(clients):
    race(clients)


def test_one_id_sent_to_every_replica_at_once_is_one_reservation(clients):
    clients[0].put_cluster(build.cluster(build.node("n", gpu=8)))
    with ThreadPoolExecutor(3) as pool:
        made = list(pool.map(lambda client: client.reserve("r", gpu=2).reservation, clients))
    assert clients[1].list_reservations() * 3 == made


def large_cluster(generation):
    """Device ids that do not compress keep it well over etcd's limit on a request."""
    nodes = [build.node(f"n{n}", cpu=generation) for n in range(5000)]
    for n, node in enumerate(nodes):
        node.resources.cpu.info.add(id=noise(400, f"{generation}/{n}").hex())
    return build.cluster(*nodes)


@only_in_ci
def test_a_5000_node_put_is_atomic_to_a_reader_on_another_replica(etcd, clients):
    writer, reader, _ = clients
    generations = [large_cluster(n) for n in (1, 2, 3)]
    writer.put_cluster(generations[0])
    assert len(etcd.keys("/r/part/")) > 1
    reader.release("never-made")
    seen, free = {}, set()
    with ThreadPoolExecutor(1) as pool:
        puts = pool.map(writer.put_cluster, generations[1:])
        until = time.monotonic() + 90
        while 3 not in seen and time.monotonic() < until:
            snapshot = reader.get_cluster()
            seen[snapshot.header.revision] = snapshot.cluster
            assert snapshot.cluster == generations[snapshot.header.revision - 1]
            free |= {
                each.free.cpu_millis for each in reader.list_clusters().clusters if each.nodes > 9
            }
        assert [header.revision for header in puts] == [2, 3]
    assert 3 in seen
    assert free <= {5_000_000, 10_000_000, 15_000_000}


@only_in_ci
def test_a_replica_that_is_cut_off_refuses_writes_and_then_catches_up(etcd, replicas, clients):
    cluster = build.cluster(build.node("n", gpu=8))
    clients[0].put_cluster(cluster)
    number = a_follower(etcd)
    member = etcd.members[number]
    cut_off, other = clients[number], clients[number - 1]
    cut_off.release("never-made")
    member.freeze()
    wait_for_health(replicas[number], serving=False)
    assert other.reserve("theirs", gpu=8).fit.verdict == rackfit.VERDICT_FITS
    for write in (
        lambda: cut_off.reserve("ours", gpu=8),
        lambda: cut_off.reserve("too-large", gpu=9),
        lambda: cut_off.put_cluster(cluster),
        lambda: cut_off.update_nodes([build.node("m")]),
        lambda: cut_off.release("theirs"),
    ):
        with pytest.raises(rackfit.UnavailableError, match="etcd"):
            write()
    assert cut_off.get_cluster().cluster == cluster
    member.thaw()
    wait_for_health(replicas[number], serving=True)
    assert [each.reservation_id for each in cut_off.list_reservations()] == ["theirs"]
    assert cut_off.reserve("ours", gpu=8).fit.verdict == rackfit.VERDICT_NO_FIT


@only_in_ci
def test_a_watch_is_never_taken_back_by_a_replica_that_is_behind(etcd, replicas, clients):
    number = a_follower(etcd)
    behind, other = replicas[number], clients[number - 1]
    clients[number].put_cluster(build.cluster(build.node("n", gpu=8)))
    etcd.members[number].freeze()
    held = other.reserve("r", gpu=1).header
    request = WatchRequest(cluster_name=held.cluster_name, epoch=held.epoch, revision=held.revision)
    with pytest.raises(grpc.RpcError) as refusal:
        next(behind.stub.Watch(request, timeout=30))
    assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE


@only_in_ci
def test_a_watch_ends_when_its_replica_is_cut_off(etcd, replicas, clients):
    number = a_follower(etcd)
    name = clients[number].put_cluster(build.cluster()).cluster_name
    request = WatchRequest(cluster_name=name, heartbeat={"seconds": 1})
    stream = replicas[number].stub.Watch(request, timeout=20)
    next(stream)
    etcd.members[number].freeze()
    with pytest.raises(grpc.RpcError) as ending:
        list(stream)
    assert ending.value.code() == grpc.StatusCode.UNAVAILABLE
