import copy
import json
import random
import subprocess
import sys
from contextlib import suppress

import pytest
import yaml

from rackfit_common.errors import InvalidRequestError
from rackfit_common.free.amounts import node_usage, usage
from rackfit_common.reading.messages import to_message
from rackfit_common.reading.unparsed import with_unparsed_nodes
from rackfit_common.requests import fill
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Cluster, Node
from rackfit_proto.rackfit.v1.service_pb2 import FitRequest, ScreenRequest
from rackfit_server.formats.snapshots import read_snapshots
from rackfit_server.inventory.checks import check_inventory
from rackfit_server.inventory.model import Inventory
from rackfit_server.sources.files import parse_inventory, read_inventory
from rackfit_server.sources.kubernetes.settings import KubernetesSettings
from tests.sources.samples import (
    CLUSTER,
    LOG_DUMP,
    PAGES,
    PUT,
    STATUS,
    STATUS_PAGE,
    WATCH,
    counted,
    node,
)
from tests.support.ask import ask_locally, verdict
from tests.support.outside import corpus
from tests.support.seeds import seeds

SHAPES = {
    "cluster": [CLUSTER],
    "status": [STATUS],
    "cluster status": [STATUS["cluster"]],
    "provider inventory": [STATUS["cluster"]["inventory"]],
    "log dump": [LOG_DUMP],
    "status page": [STATUS_PAGE],
    "part of the status page": [STATUS_PAGE["cluster"]["inventory"]],
    "put": [PUT],
    "pages": PAGES,
    "watch": WATCH,
    "stream": [{"nodes": [node("old")]}, {}, CLUSTER],
    "slurped stream": [[{"nodes": [node("old")]}, CLUSTER]],
}


def as_json(documents):
    return "\n".join(json.dumps(document, indent=2) for document in documents)


def read(*documents):
    return parse_inventory(as_json(documents), "f")


def unmarked(cluster):
    """Less the mark that the shapes which list no node's classes put on each pool."""
    for pool in cluster.storage:
        pool.quantity.ClearField("attributes")
    return cluster


def recased(value, case):
    if isinstance(value, list):
        return [recased(item, case) for item in value]
    if isinstance(value, dict):
        return {k if k == "beta3" else case(k): recased(v, case) for k, v in value.items()}
    return value


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_in_every_form_gives_the_same_cluster(shape, tmp_path):
    documents = SHAPES[shape]
    for text in [
        as_json(documents),
        "\ufeff" + as_json(recased(documents, str.upper)).replace("\n", "\r\n"),
        yaml.safe_dump_all(documents),
        "# saved\r\n" + yaml.safe_dump_all(recased(documents, str.title), line_break="\r\n"),
    ]:
        (tmp_path / "f").write_bytes(text.encode())
        assert unmarked(read_inventory(tmp_path / "f").cluster) == Cluster(**CLUSTER)


@pytest.mark.parametrize("shape", ["put", "pages", "watch"])
def test_rackfits_own_json_keeps_details_and_terms(shape):
    inventory = read(*SHAPES[shape])
    assert [(each.node, each.out_of_service.cause) for each in inventory.details] == [("b", 1)]
    assert inventory.terms.overcommit.cpu == 2


def test_a_watch_may_change_a_reservation_that_it_never_gave():
    start = {"header": {"revision": 1}, "chunk": {"cluster": CLUSTER, "last": True}}
    delta = {"baseRevision": 1, "reservationChanges": [{"reservationId": "job"}]}
    assert read(start, {"header": {"revision": 2}, "delta": delta}).cluster == read(start).cluster


def test_a_status_is_kept_to_pass_on():
    assert read(STATUS).status.public_hostnames == ["provider.example.com"]


def test_nodes_alone():
    assert read(CLUSTER["nodes"]).cluster == Cluster(nodes=CLUSTER["nodes"])
    assert read(node("a", 2), node("a", 4)).cluster == Cluster(nodes=[node("a", 4)])


@pytest.mark.parametrize("document", [{}, {"nodes": None, "storage": None}, {"cluster": {}}])
def test_an_empty_cluster_as_tools_print_it(document):
    assert read(document).cluster == Cluster()


DUMP = json.dumps(LOG_DUMP)


@pytest.mark.parametrize(
    "text",
    [
        f"D[2025-04-29|20:36:00.041] cluster resources dump={DUMP} module=provider-cluster",
        f'DBG cluster resources dump={{"nodes":[]}}\nDBG cluster resources dump={DUMP}\nINF bye\n',
        f"\x1b[90m1:04PM\x1b[0m DBG cluster resources cmp=x \x1b[36mdump=\x1b[0m{json.dumps(DUMP)}",
        json.dumps({"level": "debug", "message": f"cluster resources dump={DUMP}"}),
        as_json([{}, STATUS]) + "\nERROR:\n  Code: DeadlineExceeded\n  Message: too late\n",
    ],
)
def test_captures_from_a_terminal(text):
    assert unmarked(parse_inventory(text, "f").cluster) == Cluster(**CLUSTER)


def test_nameless_nodes_get_names_and_no_gpus():
    free = {"cpu": 1500, "memory": 7, "storage_ephemeral": 0}
    nodes = read({"cluster": {"inventory": {"available": {"nodes": [free] * 2}}}}).cluster.nodes
    assert [each.name for each in nodes] == ["node-1", "node-2"]
    assert [amount.free for amount in node_usage(nodes[0])] == [1500, 7, 0, 0, 0]
    assert not nodes[0].resources.HasField("gpu")


@pytest.mark.parametrize("wrapped", [2**64 - 1, 18446744073709552000, 1.8446744073709552e19])
def test_a_wrapped_count_is_never_capacity(wrapped):
    named = counted("a")
    named["available"] |= {"gpu": wrapped, "cpu": wrapped}
    flat = {"cpu": wrapped, "gpu": wrapped, "memory": 1, "storage_ephemeral": 1}
    pools = [{"class": "beta3", "size": wrapped}]
    cluster = read({"available": {"nodes": [named, flat], "storage": pools}}).cluster
    for amounts in map(node_usage, cluster.nodes):
        assert (amounts.gpu.free, amounts.cpu.free) == (0, 0)
        assert amounts.gpu.over_allocated
    assert node_usage(cluster.nodes[0]).gpu[:2] == (2, 3)
    assert usage(cluster.storage[0].quantity).free == 0


@pytest.mark.parametrize(
    ("shape", "outcome"),
    [("status", "FITS"), ("log dump", "UNDECIDED"), ("status page", "UNDECIDED")],
)
def test_a_volume_is_promised_only_where_nodes_are_known_to_mount_its_pool(shape, outcome):
    clusters = {"default": read(*SHAPES[shape])}

    def asked(kind, **volumes):
        request = fill(kind(), None, {"cpu": 1, "volumes": volumes})
        return ask_locally(clusters, request).groups[0]

    assert verdict(asked(FitRequest, beta3="1B")) == outcome
    assert bool(asked(ScreenRequest, beta3="1B").undecided) == (outcome == "UNDECIDED")
    assert verdict(asked(FitRequest, beta3="1Pi")) == "NO_FIT"
    assert verdict(asked(FitRequest)) == "FITS"


def test_unknown_keys_are_noted():
    inventory = read({"nodes": [node("a") | {"labels": {}}], "comment": "x"})
    assert inventory.notes == ["Unknown keys were ignored: Cluster.comment, Node.labels."]


def test_a_kubernetes_dump_with_no_pods_is_not_idle():
    item = {"kind": "Node", "metadata": {"name": "k"}, "status": {"allocatable": {"cpu": "4"}}}
    text = yaml.safe_dump({"kind": "List", "items": [item]})
    assert parse_inventory(text, "f").usage_unknown
    assumed = parse_inventory(text, "f", KubernetesSettings(assume_empty=True))
    assert not assumed.usage_unknown
    assert node_usage(assumed.cluster.nodes[0]).cpu.free == 4000


def test_a_stream_cut_off_anywhere_gives_its_last_whole_message_and_says_so():
    first, second = '{"nodes": [{"name": "a"}]}', '{"nodes": [], "x": [true, -1.5e3, "\\u00e9"]}'
    for length in range(1, len(second)):
        inventory = parse_inventory(first + second[:length], "f")
        assert [each.name for each in inventory.cluster.nodes] == ["a"]
        assert "cut short" in inventory.notes[-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "f: the file holds no inventory"),
        ("[]", "f: the file holds no inventory"),
        ("hello", "f: expected an inventory"),
        ("version: '2.0'\nservices: {}", "f: not an inventory: unknown key 'version'"),
        ('{"clutser": {}}', "did you mean 'cluster'?"),
        ('{"cluster": {"inventroy": {}}}', "did you mean 'inventory'?"),
        ('{"cluster": {"leases": {}}}', "has no cluster.inventory.cluster"),
        ("cluster:\n", "f: cluster: expected a mapping"),
        ('{"kind": "List", "items": []}', "f: the dump holds no nodes"),
        ('x\ncluster resources dump={"nodes": [', "f:2: the dump on this log line is cut short"),
        (as_json([CLUSTER])[:-9], "the JSON is cut short"),
        ('{"kind": "NodeList", "items": []} {"kind": "PodList", "it', "the JSON is cut short"),
        ("apiVersion: v1\nitems:\n- kind: Node\n", "f: document 1: the list looks cut short"),
        ("services: {}\nprofiles: {}", "f: not an inventory: this is a deployment"),
        (as_json([{"nodes": [node("a"), node("a")]}]), "f: cluster.nodes[1].name"),
        (as_json(PAGES[:1]), "has a next page"),
        (as_json(WATCH[:1]), "ends before its snapshot does"),
        (as_json(WATCH[2:]), "does not follow a whole state"),
    ],
    ids=lambda value: value[:30],
)
def test_faults_name_the_file_and_cause(text, message):
    with pytest.raises(InvalidRequestError) as caught:
        parse_inventory(text, "f")
    assert message in str(caught.value)


def places(value):
    """Every container and key in a document."""
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("shape", SHAPES)
def test_no_misspelt_key_changes_the_cluster_in_silence(shape):
    documents = json.loads(json.dumps(SHAPES[shape]))
    refused = 0
    for mapping, key in list(places(documents)):
        if not isinstance(key, str) or key == "beta3":
            continue
        for slip in (key + "s", key[:-1], key[1] + key[0] + key[2:]):
            mapping[slip] = mapping.pop(key)
            try:
                assert unmarked(read(*documents).cluster) == Cluster(**CLUSTER), slip
            except InvalidRequestError:
                refused += 1
            mapping[key] = mapping.pop(slip)
    assert refused > 50


JUNK = [None, True, -1, 2**70, 1.5, "", "x", "9" * 90, "1e999", "\ud800", [], [[]], [None], {}]
JUNK += [{"x": 1}, {"\ud800": 1}, "NaN", "١", "\0"]  # noqa: RUF001


@pytest.mark.parametrize("shape", SHAPES)
def test_damage_is_refused_or_read_and_never_crashes(shape):
    chance = random.Random(shape)
    outcomes = []
    for _ in range(250):
        documents = json.loads(json.dumps(SHAPES[shape]))
        for _ in range(chance.randint(1, 2)):
            container, key = chance.choice(list(places(documents)))
            container[key] = copy.deepcopy(chance.choice(JUNK))
        text = as_json(documents)
        if chance.random() < 0.2:
            cut = chance.randrange(len(text))
            text = text[:cut] + chance.choice('{}[]",:#&*\0') + text[cut + chance.randint(0, 9) :]
        with suppress(InvalidRequestError):
            outcomes.append(parse_inventory(text, "f"))
    assert 0 < len(outcomes) < 250


def test_reading_files_does_not_load_the_kernel():
    code = "import sys, rackfit_server.sources.files; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("name", "nodes", "figure", "totals"),
    [
        ("akash-grpcurl-status-t4", 3, "allocatable", (24000, 98500317184, 701898005367, 1)),
        ("akash-grpcurl-status-t4", 3, "allocated", (13800, 26546982912, 268435456, 1)),
        ("akash-rest-status-flat", 4, "free", (360600, 1430426099712, 22675715374500, 0)),
        ("akash-log-dump-cpu", 2, "allocatable", (3700, 7211433984, 93327047732, 0)),
        ("akash-log-dump-cpu", 2, "free", (2075, 6360385536, 93327047732, 0)),
        ("akash-log-dump-4090", 1, "allocatable", (224000, 506969817088, 1868399843502, 8)),
        ("akash-log-dump-4090", 1, "free", (129690, 351501647872, 1430067812526, 5)),
        ("k8s-nodes-t4", 7, "allocatable", (24000, 90034573312, 1503661317788, 1)),
    ],
)
def test_public_samples(name, nodes, figure, totals):
    cluster = read_inventory(corpus(f"inventory/{name}.json")).cluster
    assert len(cluster.nodes) == nodes
    columns = list(zip(*map(node_usage, cluster.nodes), strict=True))[:4]
    assert tuple(sum(getattr(each, figure) or 0 for each in column) for column in columns) == totals


@pytest.mark.parametrize("seed", seeds(3, 30))
def test_long_lists_read_the_same_as_text_and_as_values(seed):
    rng = random.Random(seed)
    spellings = [str, lambda n: n, lambda n: {"string": f" {n} "}, lambda n: None, lambda n: {}]

    def drawn(name):
        pair = {
            key: rng.choice(spellings)(rng.randrange(4)) for key in ("Allocatable", "allocated")
        }
        classes = rng.choice([[], "a:b", ["x", 7], None])
        parts = [("name", name), ("resources", {"cpu": {"quantity": pair}, "rdma": pair})]
        return dict(rng.sample([*parts, ("capabilities", {"storageClasses": classes})], 3))

    nodes = [drawn(f"n{n}") for n in range(60)]
    details = [{"node": each["name"], "labels": {"a": rng.choice([None, 1, ""])}} for each in nodes]
    text = json.dumps({"cluster": {"nodes": nodes}, "details": details})
    found = read_snapshots([with_unparsed_nodes(text)], "f")
    assert found == read_snapshots([json.loads(text)], "f")
    assert list(found.cluster.nodes) == [to_message(Node, each, "f") for each in nodes]
    assert [dict(each.labels) for each in found.details] == [
        {key: str(value) for key, value in each["labels"].items() if value is not None}
        for each in details
    ]


@pytest.mark.parametrize(
    ("part", "words"),
    [
        ('"resources": {"rdma": {"allocated": 1, "allocated": 2}}', "the key 'allocated' twice"),
        ('"resources": {"rdma": {"allocated": "x"}}', r"nodes\[4500\].resources.rdma.allocated:"),
    ],
)
def test_a_fault_deep_in_a_long_list_is_found(part, words):
    nodes = [f'{{"name": "n{n}"{f", {part}" * (n == 4500)}}}' for n in range(4600)]
    with pytest.raises(InvalidRequestError, match=words):
        parse_inventory(f'{{"nodes": [{",".join(nodes)}]}}', "f")


@pytest.mark.parametrize(
    "text", ['{"nodes": [], "nodes": []}', '{"cluster": {"nodes": [], "nodes": []}}']
)
def test_a_second_list_of_nodes_does_not_replace_the_first(text):
    with pytest.raises(InvalidRequestError, match="the key 'nodes' twice"):
        parse_inventory(text, "f")


def test_a_bad_quantity_among_many_pushed_nodes_is_named():
    nodes = [
        Node(name=f"n{n}", resources={"rdma": {"capacity": {"string": "1k"}}}) for n in range(600)
    ]
    nodes[555].resources.volumes_mounted.capacity.string = "1K"
    with pytest.raises(
        InvalidRequestError, match=r"nodes\[555\].resources.volumes_mounted.capacity:"
    ):
        check_inventory(Inventory(Cluster(nodes=nodes)))
