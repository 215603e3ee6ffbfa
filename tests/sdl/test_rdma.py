"""Both spellings of RDMA, in both SDL versions."""

import pytest

from rackfit_server.sdl import compile_sdl
from tests.sdl.files import EXAMPLES, gpu, marked, pairs, refusal, sdl, services

RDMA = "attributes: {capabilities/rdma: true}"
INTERCONNECT = 'attributes: {capabilities/gpu-interconnect: "true"}'
BOTH = "attributes: {capabilities/rdma: true, capabilities/gpu-interconnect: true}"
ANY_CARD = ("vendor/nvidia/model/*", "true")

pytestmark = pytest.mark.parametrize("version", ['"2.0"', '"2.1"'])


@pytest.mark.parametrize(
    ("written", "attributes", "json_keys"),
    [
        ("rdma: false, rdma_group: ''", [], {}),
        ("rdma: true", [("rdma", "true")], {}),
        ("rdma: true, rdma_group: ''", [("rdma", "true")], {}),
        ("rdma: true, rdma_group: g", [("rdma", "true"), ("rdma_group", "g")], {"rdmaGroup": "g"}),
        ("interconnect: []", [("interconnect/group", "auto")], {"interconnectGroup": "auto"}),
        ("interconnect: {group: g}", [("interconnect/group", "g")], {"interconnectGroup": "g"}),
    ],
)
def test_the_group_reaches_the_attributes_and_the_service(version, written, attributes, json_keys):
    text = sdl(version=version, gpu=gpu(written), placement=BOTH)
    service, compiled = services(text)[0], compile_sdl(text)
    assert pairs(service["resources"]["gpu"]) == [*attributes, ANY_CARD]
    assert {key: value for key, value in service.items() if key.endswith("Group")} == json_keys
    assert compiled.manifest[0].services[0].rdma_group == "".join(json_keys.values())
    in_spec = compiled.group_specs[0].resources[0].resource.gpu.attributes
    assert [(each.key, each.value) for each in in_spec] == [*attributes, ANY_CARD]


@pytest.mark.parametrize(
    ("first", "second", "placement", "cause"),
    [
        (gpu("»rdma: true"), None, INTERCONNECT, "capabilities/rdma"),
        (gpu("»rdma: true"), None, "attributes: {capabilities/rdma: false}", "capabilities/rdma"),
        (gpu("»interconnect: []"), None, RDMA, "capabilities/gpu-interconnect"),
        (gpu("»rdma_group: g"), None, RDMA, "needs `rdma: true`"),
        (gpu("rdma: »true", units=0), None, RDMA, "above 0"),
        (gpu("interconnect: »[]", units=0), None, INTERCONNECT, "above 0"),
        (gpu("»rdma: true"), gpu("rdma: true, rdma_group: g"), RDMA, "do not mix"),
        (gpu("interconnect: {group: g}"), gpu("»interconnect: []"), INTERCONNECT, "do not mix"),
        (gpu("rdma: true"), gpu("»interconnect: []"), BOTH, "mixes `rdma` and `interconnect`"),
        (gpu("rdma: true, »interconnect: []"), None, BOTH, "not both"),
        (gpu("interconnect: {group: »auto}"), None, BOTH, "reserved"),
        (gpu("interconnect: {group: »''}"), None, BOTH, "empty"),
        (gpu("interconnect: »{}"), None, BOTH, "missing"),
        (gpu("interconnect: »true"), None, BOTH, "must be `[]` or"),
        (gpu("interconnect: »[g]"), None, BOTH, "must be `[]` or"),
        (gpu("»rmda: true"), None, BOTH, "did you mean `rdma`?"),
    ],
)
def test_rules(version, first, second, placement, cause):
    text, places = marked(sdl(version=version, gpu=first, second_gpu=second, placement=placement))
    error = refusal(text)
    assert [each.field for each in error.violations] == places
    assert cause in str(error)


def test_a_group_needs_the_flag_even_in_an_unused_profile(version):
    text = sdl(version=version, second_gpu=gpu("rdma_group: g")).replace(
        "profile: other", "profile: small"
    )
    assert "needs `rdma: true`" in str(refusal(text))


@pytest.mark.parametrize(("second", "group"), [("rdma: true, rdma_group: b", "b"), ("", None)])
def test_other_groups_and_plain_gpus_may_share_the_placement(version, second, group):
    first = gpu("rdma: true, rdma_group: a")
    text = sdl(version=version, gpu=first, second_gpu=gpu(second), placement=RDMA)
    assert [service.get("rdmaGroup") for service in services(text)] == ["a", group]


def test_the_capability_is_required_as_providers_declare_it(version):
    text = sdl(version=version, gpu=gpu("rdma: true"), placement=RDMA.replace("true", "True"))
    assert compile_sdl(text).group_specs[0].requirements.attributes[0].value == "true"


def test_the_training_example(version):
    compiled = compile_sdl(EXAMPLES[2].read_text().replace('"2.1"', version))
    (unit,) = compiled.group_specs[0].resources
    assert (unit.count, unit.resource.gpu.units.val, unit.resource.cpu.units.val) == (
        2,
        b"8",
        b"32000",
    )
    assert compiled.manifest[0].services[0].rdma_group == "ring"
    assert compiled.services == [{1: ("trainer",)}]
    assert compiled.warnings == []
