"""Stores that a server of format 1 wrote. Every later version must open them whole."""

import json
import shutil
from base64 import b64decode
from contextlib import aclosing, closing
from pathlib import Path

import pytest

import rackfit
from rackfit_proto.rackfit.v1.cluster_pb2 import NodeDetail
from rackfit_proto.rackfit.v1.service_pb2 import FitRequest, GetClusterResponse
from rackfit_server.answers.answerer import Answerer
from rackfit_server.app.backups import restore
from rackfit_server.inventory.model import NodeUpdate
from rackfit_server.state import intake
from rackfit_server.state.clusters import Clusters
from rackfit_server.store.opening import open_store, open_vault
from tests.devices.builders import MEM
from tests.manifests.helpers import deployment, text_of
from tests.manifests.test_volumes import claim, mounts, stateful
from tests.state.test_held_shares import machine as shared_cards
from tests.state.test_holding import machine, running
from tests.state.test_surroundings import of_app
from tests.store.write_fixtures import attaching_cluster, pod_rules_cluster
from tests.support.ask import verdict
from tests.support.kubernetes import pod
from tests.support.server import running_server
from tests.support.summaries import summaries

FIXTURES = Path(__file__).with_name("fixtures")
RESTORED = FIXTURES / "format-1-restored"
TAINT = {"key": "k", "effect": "NoSchedule"}
UNKNOWN_FIELD = b"\xba\x3e\x05later"


@pytest.fixture(params=["sqlite", "etcd"])
def stored(request, tmp_path, fixture):
    """The arguments that serve a copy, and what the server that wrote it answered."""
    folder, args = FIXTURES / fixture / request.param, ["--no-host"]
    if request.param == "sqlite":
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    else:
        etcd = request.getfixturevalue("etcd")
        etcd.ctl("del", "--prefix", "/fixture/")
        for key, value in json.loads((folder / "keys.json").read_text()).items():
            etcd.ctl("put", b64decode(key), typed=b64decode(value))
        args += ["--store", etcd.url("fixture")]
    answers = [GetClusterResponse.FromString(file.read_bytes()) for file in folder.glob("*.pb")]
    return args, {answer.header.cluster_name: answer for answer in answers}


async def as_stored(data, args=()):
    """With no housekeeping, which would end reservations whose time has run out since."""
    clusters = Clusters(open_store(args[-1] if "--store" in args else None, data))
    await clusters.open()
    await clusters.store.close()
    return clusters


@pytest.mark.parametrize("fixture", ["format-1-kubernetes"])
def test_labels_pods_and_objects_open_whole(stored, tmp_path):
    args, answers = stored
    with running_server(*args, data=tmp_path) as server, rackfit.Client(server.address) as client:
        found, answer = client.get_cluster(), answers["k8s"]
    assert (found.header, found.info) == (answer.header, answer.summary.info)
    assert list(found.details.values()) == list(answer.details)
    assert list(found.objects.values()) == list(answer.objects)
    assert list(found.objects) == ["Namespace/sly-team", "ResourceQuota/sly-team/sly-quota"]
    assert found.details["a"].allocations[0].name == "sly-pod"


@pytest.mark.parametrize("fixture", ["format-1"])
def test_it_opens_whole_and_takes_writes(stored, tmp_path):
    args, answers = stored
    with (
        running_server(*args, data=tmp_path) as server,
        rackfit.Client(server.address, cluster_name="eu/west") as client,
    ):
        names = [each.header.cluster_name for each in client.list_clusters().clusters]
        assert names == [*sorted(answers), "large"] == ["empty", "eu/west", "large"]
        (staged,) = client.get_cluster(cluster_name="large").cluster.nodes
        assert len(staged.resources.cpu.info[0].id) == 124_000
        with client.mirror() as mirror:
            # This one's time to live ran out long ago. The confirmed ones have none.
            mirror.wait(lambda: "held" not in mirror.snapshot().reservations)
        for name, answer in answers.items():
            found = client.get_cluster(cluster_name=name)
            assert found.header.epoch == answer.header.epoch
            assert found.header.revision == answer.header.revision + 2 * (name == "eu/west")
            assert found.cluster == answer.cluster
            assert found.info == answer.summary.info
            assert list(found.details.values()) == list(answer.details)
            assert found.reservations == {each.reservation_id: each for each in answer.reservations}

        west = client.get_cluster()
        assert list(west.nodes) == ["zürich-1", "a100", "last"]
        for message in (west.cluster, west.nodes["zürich-1"], west.details["a100"]):
            assert message.SerializeToString().endswith(UNKNOWN_FIELD)
        assert west.info.terms.overcommit.cpu == 2
        assert client.fit(gpu=4).groups[0].verdict == rackfit.VERDICT_NO_FIT
        assert client.release("job/1")
        assert client.reserve("new", gpu=7).fit.verdict == rackfit.VERDICT_FITS
        before = client.get_cluster()

    with running_server(*args, data=tmp_path) as server, rackfit.Client(server.address) as client:
        after = client.get_cluster(cluster_name="eu/west")
        assert (after.header, after.reservations) == (before.header, before.reservations)
        assert sorted(after.reservations) == ["job/2", "new"]


@pytest.mark.parametrize("fixture", ["format-1-steps"])
async def test_the_steps_of_a_hand_over_open_whole(stored, tmp_path):
    args, answers = stored
    clusters = await as_stored(tmp_path, args)
    written = {each.reservation_id: each for each in answers["steps"].reservations}
    assert clusters.get("steps").reservations.current == written
    assert summaries(clusters)[0].free.gpus == 12


async def update(state, node, detail):
    edit = await intake.read(state, NodeUpdate([node], [detail]), state.info.source)
    state.apply(edit, state.revision + 1)


@pytest.mark.parametrize("fixture", ["format-1-rules"])
async def test_tolerations_node_rules_and_partly_taken_shares_open_whole(stored, tmp_path):
    args, answers = stored
    state = (await as_stored(tmp_path, args)).get("rules")
    current = state.reservations.current
    assert current == {each.reservation_id: each for each in answers["rules"].reservations}
    assert current["r"].holds[0].shares[0].takes["memory"] == 50 * 2**30
    assert [claim.name for claim in state.nodes["a"].claims] == ["p"]
    for detail, broken in [
        ({"labels": {"zone": "east"}, "taints": [TAINT]}, {"selective", "r"}),
        ({"labels": {"zone": "west"}}, {"selective"}),
    ]:
        node, described = shared_cards([10])
        described.MergeFrom(NodeDetail(**detail))
        await update(state, node, described)
        assert state.reservations.broken == broken


@pytest.mark.parametrize("fixture", ["format-1-ties"])
async def test_ties_and_claimed_capacity_open_whole(stored, tmp_path):
    args, answers = stored
    state = (await as_stored(tmp_path, args)).get("ties")
    current = state.reservations.current
    assert current == {each.reservation_id: each for each in answers["ties"].reservations}
    assert current["r"].holds[0].shares[0].takes["speed"] == 50
    assert {"speed": 10} in [pod.consumed for pod in state.nodes["a"].supply.pods]
    web = {"requirements": [{"key": "app", "operator": "Exists"}]}
    rival = {"namespace": "default", "anti_affinity": [{"topology_key": "rack", "selector": web}]}
    for rack, broken in ("x", set()), ("y", {"within"}):
        node, detail = machine("c", labels={"rack": rack}, allocations=[rival])
        await update(state, node, detail)
        assert state.reservations.broken == broken


@pytest.mark.parametrize("fixture", ["format-1-pod-rules"])
async def test_affinity_spreads_and_tiers_open_whole(stored, tmp_path):
    args, answers = stored
    state = (await as_stored(tmp_path, args)).get("pod-rules")
    written = {each.reservation_id: each for each in answers["pod-rules"].reservations}
    assert state.reservations.current == written
    db, crowd = of_app("db", "a"), [pod(name, "a", labels={"app": "web"}) for name in "pq"]
    for given, broken in [
        (pod_rules_cluster(), "affinity"),
        (pod_rules_cluster(db, *crowd), "spread"),
        (pod_rules_cluster(db, leaf="a"), "tier"),
    ]:
        state.apply(await intake.read(state, given, state.info.source), state.revision + 1)
        assert state.reservations.broken == {broken}


@pytest.mark.parametrize("fixture", ["format-1-attaching"])
async def test_volumes_to_attach_and_an_rdma_network_open_whole(stored, tmp_path):
    args, answers = stored
    state = (await as_stored(tmp_path, args)).get("attaching")
    written = {each.reservation_id: each for each in answers["attaching"].reservations}
    assert state.reservations.current == written
    for changed, broken in [({"limit": 1}, "volumes"), ({"zone": "west"}, "rdma")]:
        given = attaching_cluster(**changed)
        state.apply(await intake.read(state, given, state.info.source), state.revision + 1)
        assert state.reservations.broken == {broken}


@pytest.mark.parametrize("fixture", ["format-1-volumes"])
async def test_a_held_claim_opens_with_all_that_it_asks_of_a_volume(stored, tmp_path):
    with closing(Answerer(await as_stored(tmp_path, stored[0]), searches=1)) as answerer:
        for mode, expected in ("Filesystem", "FITS"), ("Block", "NO_FIT"):
            text = text_of([deployment(volumes=mounts("more")), claim("more", volumeMode=mode)])
            request = FitRequest(cluster_name="volumes", kubernetes=text)
            assert verdict((await answerer.fit(request, None)).groups[0]) == expected


async def assert_manifests_are_held(clusters):
    def cpus(limit):
        resources = {"requests": {"cpu": 0}, "limits": {"cpu": limit}}
        return deployment(containers=[{"name": "c", "resources": resources}])

    assert {each.owner for each in clusters.get("").reservations.current.values()} == {"team"}
    with closing(Answerer(clusters, searches=1)) as answerer:
        for last, too_much in [
            (cpus(1), cpus(2)),
            (stateful(1, name="more"), stateful(2, name="more")),
            (deployment(1, {MEM: 4000}), deployment(1, {MEM: 4001})),
        ]:
            for manifest, expected in ((last, "FITS"), (too_much, "NO_FIT")):
                answer = await answerer.fit(FitRequest(kubernetes=text_of(manifest)), None)
                assert verdict(answer.groups[0]) == expected


@pytest.mark.parametrize("fixture", [RESTORED.name])
async def test_holds_of_manifests_and_pins_open_whole_after_a_restore(stored, tmp_path):
    clusters = await as_stored(tmp_path, stored[0])
    await assert_manifests_are_held(clusters)
    assert clusters.get("").reservations.holdings["share"].steps["pin p"].pinned == "default/p"


async def test_a_backup_restores(tmp_path):
    async with aclosing(open_vault(None, tmp_path / "data")) as vault:
        await restore(vault, Path(shutil.copy(RESTORED / "backup.db", tmp_path)), force=False)
    await assert_manifests_are_held(await as_stored(tmp_path / "data"))


async def test_counts_of_writes_still_tell_of_a_loss(etcd, tmp_path):
    url = etcd.url("emptied")
    async with running(url, tmp_path, fed=False) as server:
        await server.put(machine("a"))
    shutil.copy(RESTORED / "etcd/seen", *tmp_path.glob("*.seen"))
    shutil.copy(RESTORED / "sqlite/rackfit.count", tmp_path)
    for store, said in ((url, "etcd has lost"), (None, "lost the last 1 of its 1")):
        async with aclosing(open_vault(store, tmp_path)) as vault:
            assert said in (await vault.read()).loss
