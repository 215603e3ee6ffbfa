"""What valid files compile to."""

import hashlib
import json

import pytest

from rackfit_server.sdl import compile_sdl
from tests.sdl.files import EXAMPLES, GLOBAL, app, gpu, http, pairs, sdl, services, volume


def test_the_hash_is_of_sorted_compact_json():
    expected = (
        '[{"name":"site","services":[{"args":null,"command":null,"count":1,"credentials":null,'
        '"env":null,"expose":[{"endpointSequenceNumber":0,"externalPort":0,"global":true,'
        '"hosts":null,"httpOptions":{"maxBodySize":1048576,"nextCases":["error","timeout"],'
        '"nextTimeout":0,"nextTries":3,"readTimeout":60000,"sendTimeout":60000},"ip":"",'
        '"port":80,"proto":"TCP","service":""}],"image":"app:1","name":"app","resources":'
        '{"cpu":{"units":{"val":"1000"}},"endpoints":[{"sequence_number":0}],'
        '"gpu":{"units":{"val":"0"}},"id":1,"memory":{"size":{"val":"1073741824"}},'
        '"storage":[{"name":"default","size":{"val":"1073741824"}}]}}]}]'
    )
    compiled = compile_sdl(sdl())
    assert compiled.manifest_json == expected
    assert compiled.hash == hashlib.sha256(expected.encode()).hexdigest()
    assert compiled.warnings == []


def test_json_is_escaped_as_go_escapes_it():
    compiled = compile_sdl(sdl(service=r'env: ["A=<&>\u2028\u2029é\b\x01\x7f"]'))
    assert '"A=\\u003c\\u0026\\u003e\\u2028\\u2029é\\b\\u0001\x7f"' in compiled.manifest_json


@pytest.mark.parametrize(
    ("units", "millicores"),
    [("250m", 250), ("0.5", 500), ("1.001", 1000), ("010", 10000), ('" 2 "', 2000), ("99.5m", 100)],
)
def test_cpu(units, millicores):
    assert app(cpu=f"{{units: {units}}}")["resources"]["cpu"]["units"]["val"] == str(millicores)


@pytest.mark.parametrize(
    ("spellings", "size"),
    [
        (["64Gi", "64GiB", "64gi", "64GI", "64 GiB", '" 64Gi "', str(64 << 30)], 64 << 30),
        (["4G", "4GB", "4gb", "4g", "4e9", "4000000K"], 4 * 10**9),
        (["512M", "512MB", "512m"], 512 * 10**6),
        (["0.1Gi", "0.1GiB"], 107374182),
        (["4.1G"], 4099999999),
    ],
)
def test_sizes(spellings, size):
    for spelling in spellings:
        assert app(memory=spelling)["resources"]["memory"]["size"]["val"] == str(size), spelling


@pytest.mark.parametrize(
    ("count", "value"), [("010", 8), ("0o10", 8), ("0x10", 16), ("1_0", 10), ("2.0", 2), ("09", 9)]
)
def test_counts_are_yaml_numbers(count, value):
    assert app(count=count)["count"] == value


def test_text_fields_keep_what_was_written():
    service = app(service="args: [yes, 1.50, 010, 1:30, 2024-01-01, ~, 'null']\n    env: []")
    assert service["args"] == ["yes", "1.50", "010", "1:30", "2024-01-01", "null"]
    assert (service["env"], service["command"]) == ([], None)


def test_volumes_sort_by_size_then_kind_with_ties_reversed():
    kept = "size: 2Gi, attributes: {persistent: true}"
    storage = (
        f"[{{name: z, {kept}}}, {{name: y, {kept}}}, {{name: b, size: 2Gi}}, {{size: 9Gi}},"
        " {name: shm, size: 2Gi, attributes: {class: ram}}, {name: c, size: 2Gi},"
        " {name: a, size: 2Gi}, {name: tiny, size: 1Gi}]"
    )
    volumes = app(version='"2.1"', storage=storage)["resources"]["storage"]
    assert [each["name"] for each in volumes] == ["tiny", "a", "c", "b", "shm", "y", "z", "default"]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ("persistent: true", [("class", "default"), ("persistent", "true")]),
        ("persistent: True, class: Beta3", [("class", "beta3"), ("persistent", "true")]),
        ("persistent: yes", [("persistent", "true")]),
        ("class: ram", [("class", "ram"), ("persistent", "false")]),
        ("", [("persistent", "false")]),
    ],
)
def test_volume_attributes(attributes, expected):
    assert pairs(app(**volume(attributes))["resources"]["storage"][0]) == expected


@pytest.mark.parametrize(
    ("vendor", "keys"),
    [
        ("nvidia: null", ["nvidia/model/*"]),
        ("nvidia: []", ["nvidia/model/*"]),
        ("nvidia: [{model: T4}, {model: 4090}]", ["nvidia/model/4090", "nvidia/model/T4"]),
        ("nvidia: [{model: t4, ram: 16000Mi}]", ["nvidia/model/t4/ram/15Gi"]),
        ("nvidia: [{model: t4, ram: 16GB}]", ["nvidia/model/t4/ram/16Gi"]),
        ("nvidia: [{model: h100, interface: SXM}]", ["nvidia/model/h100/interface/sxm"]),
        ("amd: [{model: mi300x}], nvidia: null", ["amd/model/mi300x", "nvidia/model/*"]),
    ],
)
def test_gpu_attributes(vendor, keys):
    resources = app(gpu=gpu(vendor=vendor))["resources"]
    assert pairs(resources["gpu"]) == [(f"vendor/{key}", "true") for key in keys]


def test_exposes_sort_and_give_endpoints():
    service = app(
        expose=f"{{port: 90, to: [{{service: b}}, {{global: true}}]}}, {{port: 70}},"
        f" {{port: 80, proto: udp, {GLOBAL}}}, {{port: 8080, as: 80, {GLOBAL}}}"
    )
    assert [(each["service"], each["port"], each["global"]) for each in service["expose"]] == [
        ("", 70, False),
        ("", 80, True),
        ("", 90, True),
        ("", 8080, True),
        ("b", 90, False),
    ]
    assert [each.get("kind", 0) for each in service["resources"]["endpoints"]] == [1, 1, 0]


def test_many_tied_exposes_fall_in_gos_order():
    exposes = ", ".join(f"{{port: {80 + n % 2}, as: {100 + n}, {GLOBAL}}}" for n in range(14))
    order = [each["externalPort"] - 100 for each in app(expose=exposes)["expose"]]
    assert order == [8, 12, 2, 0, 4, 10, 6, 3, 7, 9, 5, 11, 1, 13]


def test_an_ip_is_numbered_by_its_last_place_among_the_targets():
    leased = "to: [{global: true, ip: front}]"
    service = app(
        top="endpoints: {front: {kind: ip}}",
        expose=f"{{port: 80, {leased}}}, {{port: 81, {leased}}}, {{port: 9, to: [{{service: a}}]}}",
    )
    assert [each["endpointSequenceNumber"] for each in service["expose"]] == [3, 3, 0]
    assert service["resources"]["endpoints"][:2] == [
        {"sequence_number": 0},
        {"kind": 2, "sequence_number": 3},
    ]


@pytest.mark.parametrize(
    ("options", "changed"),
    [
        ("max_body_size: 0, next_tries: 0, next_cases: [], proxy: {buffer_size: 0}", {}),
        ("read_timeout: 90000, send_timeout: 2m", {"readTimeout": 90000, "sendTimeout": 120000}),
        (
            "next_cases: [500, Error], next_timeout: 5",
            {"nextCases": ["500", "error"], "nextTimeout": 5},
        ),
        ("proxy_buffer_size: 4096", {"proxyBufferSize": 4096}),
        ("proxy: {buffering_disable: true}", {"proxy": {"bufferingDisable": True}}),
    ],
)
def test_http_options(options, changed):
    defaults = app()["expose"][0]["httpOptions"]
    assert app(expose=http(options))["expose"][0]["httpOptions"] == defaults | changed


def test_credentials_follow_the_version():
    login = 'credentials: {host: r.example.com, username: " me ", password: pw, email: m@e.io}'
    rest = {"host": "r.example.com", "password": "pw"}
    assert app(service=login)["credentials"] == {**rest, "username": " me ", "email": ""}
    newer = app(version='"2.1"', service=login)
    assert newer["credentials"] == {**rest, "username": "me", "email": "m@e.io"}


def test_params():
    assert app(service="params: {}")["params"] == {"storage": None}
    text = sdl(
        service="params: {tee: cpu, permissions: {read: [logs]}}", placement="attributes: {z: 1.50}"
    )
    assert services(text)[0]["params"] == {
        "storage": None,
        "tee": {"attestation": True, "type": "cpu"},
        "permissions": {"read": ["logs"]},
    }
    requirements = json.loads(compile_sdl(text).groups_json)[0]["requirements"]
    assert pairs(requirements) == [("tee/type", "cpu"), ("z", "1.50")]


@pytest.mark.parametrize(
    ("version", "names", "counts", "endpoints"),
    [('"2.0"', {1: ("app",), 2: ("zoo",)}, [2, 3], 1), ('"2.1"', {1: ("app", "zoo")}, [5], 2)],
)
def test_services_share_a_unit_only_in_2_1(version, names, counts, endpoints):
    second = f"expose: [{{port: 22, {GLOBAL}}}]"
    compiled = compile_sdl(sdl(version=version, count=2, second=second, second_count=3))
    units = compiled.group_specs[0].resources
    assert compiled.services == [names]
    assert [unit.count for unit in units] == counts
    assert len(units[0].resource.endpoints) == endpoints
    assert [
        (each.count, len(each.resources.endpoints)) for each in compiled.manifest[0].services
    ] == [(2, 1), (3, 1)]


def test_each_placement_is_a_group():
    text = (
        sdl()
        .replace("    site:\n", "    site: &site\n")
        .replace("deployment:", "    edge: *site\ndeployment:")
    )
    compiled = compile_sdl(text.replace("{site: {", "{edge: {profile: small, count: 4}, site: {"))
    found = [(spec.name, spec.resources[0].count) for spec in compiled.group_specs]
    assert found == [("edge", 4), ("site", 1)]
    assert [group.name for group in compiled.manifest] == ["edge", "site"]


def test_a_price_is_scaled_in_the_message_and_a_decimal_in_json():
    compiled = compile_sdl(
        sdl(price="{denom: uakt, amount: 0.25}", placement="signedBy: {anyOf: [b, a]}")
    )
    spec = compiled.group_specs[0]
    assert spec.resources[0].price.amount == "250000000000000000"
    assert spec.requirements.signed_by.any_of == ["b", "a"]
    price = json.loads(compiled.groups_json)[0]["resources"][0]["price"]
    assert price == {"denom": "uakt", "amount": "0.250000000000000000"}


def test_messages_hold_what_the_json_holds():
    compiled = compile_sdl(EXAMPLES[0].read_text())
    db, web = compiled.manifest[0].services
    assert (db.args, db.params.storage[0].mount) == (["--appendonly", "yes"], "/data")
    assert db.resources.storage[1].quantity.val == b"%d" % (20 << 30)
    assert [each.value for each in db.resources.storage[1].attributes] == ["beta3", "true"]
    assert db.resources == compiled.group_specs[0].resources[0].resource
    assert db.resources.gpu.units.val == b"0"
    assert not web.HasField("params")
    assert not web.HasField("credentials")
    expose = web.expose[0]
    assert (getattr(expose, "global"), expose.hosts) == (True, ["app.example.com"])
    assert expose.http_options.max_body_size == 10 << 20
    assert not expose.http_options.HasField("proxy")


def test_empty_params_and_both_proxy_forms_reach_the_messages():
    def service(**parts):
        return compile_sdl(sdl(**parts)).manifest[0].services[0]

    assert service(service="params: {}").HasField("params")
    options = service(expose=http("proxy: {connect_timeout: 5}")).expose[0].http_options
    assert options.proxy.connect_timeout == 5
    options = service(expose=http("proxy_buffer_size: 4096")).expose[0].http_options
    assert options.SerializeToString().endswith(b"\x38\x80\x20")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + sdl().replace("\n", "  \r\n"),
        "---\n---\n" + sdl() + "---\n",
        sdl(version="2"),
        sdl(version='" 2.0 "', top="reclamation: {min_window: 1h30m}"),
        sdl(expose="{port: 80, proto: Tcp, accept: , to: [{global: Yes}]}"),
        sdl(cpu="{<<: [{units: 1}, {units: 2}]}", gpu="{<<: {units: 0}}"),
        sdl(memory="&size 1Gi", storage="{size: *size}", placement="attributes:"),
    ],
)
def test_files_as_people_save_them_give_the_clean_result(text):
    compiled, clean = compile_sdl(text), compile_sdl(sdl())
    assert (compiled.hash, compiled.group_specs) == (clean.hash, clean.group_specs)
    assert compiled.warnings == []
