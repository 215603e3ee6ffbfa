"""Against Akash's npm SDK, run here."""

import json
import subprocess

from rackfit_server.sdl import compile_sdl
from tests.sdl.files import EXAMPLES, gpu, http, sdl, volume, without_empty_lists
from tests.support.outside import ROOT, npm_project, program

PROXY = "proxy: {buffering_disable: true, buffers_number: 4, buffers_size: 8192}"
FEATURES = [
    sdl(memory="4GB", cpu="{units: 250m, attributes: {arch: arm64}}"),
    sdl(expose=http(f"read_timeout: 5m, next_cases: ['500'], {PROXY}")),
    sdl(
        top="endpoints: {ip1: {kind: ip}}",
        expose="{port: 53, proto: udp, to: [{global: true, ip: ip1}]}",
    ),
    sdl(**volume("persistent: true, class: beta2")),
    sdl(service='env: ["A=<b> & é"]', placement="signedBy: {allOf: [b, a]}"),
    sdl(gpu=gpu("interconnect: []"), placement="attributes: {capabilities/gpu-interconnect: true}"),
    sdl(
        version='"2.1"',
        gpu=gpu(vendor="nvidia: [{model: h100, ram: 80Gi, interface: sxm}, {model: a100}]"),
        service="params: {tee: cpu-gpu, permissions: {read: [logs]}}",
        second="credentials: {host: r.example.com, username: me, password: example, email: m@e.io}",
    ),
]


def npm(paths):
    command = [program("node"), ROOT / "bench/support/npm_sdl.mjs", "all", *paths]
    output = subprocess.check_output(command, cwd=npm_project(), timeout=120)
    return [json.loads(line) for line in output.splitlines()]


def comparable(groups):
    """Without what differs only in how the two print it."""
    for group in groups:
        requirements = group["requirements"]
        signers = requirements.get("signed_by") or requirements["signedBy"]
        group["requirements"] = [requirements.get("attributes"), *signers.values()]
        for unit in group["resources"]:
            unit["price"]["amount"] = float(unit["price"]["amount"])
    return without_empty_lists(groups)


def test_examples_and_features_compile_alike(tmp_path):
    *paths, training = EXAMPLES
    # The npm SDK knows only the `interconnect` spelling.
    respelt = (
        training.read_text()
        .replace("rdma: true\n            rdma_group: ring", "interconnect: {group: ring}")
        .replace("capabilities/rdma", "capabilities/gpu-interconnect")
    )
    for number, text in enumerate([respelt, *FEATURES]):
        paths.append(tmp_path / f"{number}.yaml")
        paths[-1].write_text(text.replace(", gpu: null", ""))
    for path, theirs in zip(paths, npm(paths), strict=True):
        ours = compile_sdl(path.read_text())
        assert "rejected" not in theirs, path.read_text()
        assert ours.manifest_json == theirs["manifest"]
        assert ours.hash == theirs["hash"]
        assert comparable(json.loads(ours.groups_json)) == comparable(theirs["groups"])
