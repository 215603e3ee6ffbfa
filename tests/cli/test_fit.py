"""`fit` and `screen`, which must say the same of a file as of a server."""

import json
from pathlib import Path

import pytest
from google.protobuf.json_format import MessageToDict, ParseDict

import rackfit
from rackfit_proto.rackfit.v1.service_pb2 import PutClusterRequest
from rackfit_server.cli.views.answers import fit_view
from tests.support.build import T4, cluster, group, node, unit

WEB = Path(__file__).parents[2] / "examples" / "web.yaml"
LAB = cluster(node("a", gpu=8, classes=["beta3"]), node("b", gpu=(8, 5)), beta3="1Ti")
POOLS = """
pools:
  - {name: big, cpu: 64, memory: 512Gi, gpu: 8, gpu_model: nvidia/h100}
"""


@pytest.fixture(params=["file", "server"])
def on(request, run, save):
    """Gives the flags that point a command at an inventory."""

    def flags(inventory):
        path = save(inventory)
        if request.param == "file":
            return ["--inventory", path]
        where = ["--server", request.getfixturevalue("server").address, "--cluster", "asked"]
        assert run("put", path, *where).exit_code == 0
        return where

    return flags


def groups(result):
    return json.loads(result.stdout)["groups"]


def test_a_fit_is_a_fit_response(run, on):
    result = run("fit", "--gpu", 4, "--gpu-model", "t4,h100", "--replicas", 2, "--json", *on(LAB))
    (answer,) = ParseDict(json.loads(result.stdout), rackfit.FitResponse()).groups
    assert (result.exit_code, groups(result)[0]["reasons"]) == (0, [])
    assert [(each.node, each.replicas) for each in answer.placements] == [("a", 2)]


def test_a_refusal_has_reasons_and_advice(run, on):
    command = ["fit", "--gpu", 4, "--replicas", 3, *on(LAB)]
    result = run(*command, "--json")
    (answer,) = groups(result)
    assert (result.exit_code, answer["verdict"], answer["placements"]) == (1, "VERDICT_NO_FIT", [])
    text = run(*command).stdout
    assert answer["reasons"][0]["message"] in text
    assert answer["advice"]["suggestions"][0]["message"] in text
    assert "Room for 2 replicas" in text
    assert "advice" not in groups(run(*command, "--json", "--no-advice"))[0]


def test_pools_advise_but_only_adding_nodes_fits(run, on, save):
    command = ["fit", "--gpu", 8, "--replicas", 3, "--pools", save(POOLS, "pools.yaml"), *on(LAB)]
    result = run(*command, "--json")
    assert (result.exit_code, groups(result)[0]["advice"]["growth"]["add"][0]["nodes"]) == (1, 2)
    assert run(*command, "--add", "big=2").exit_code == 0
    assert run(*command, "--add", "big=2", "--drain", "a").exit_code == 1
    assert "\n  - big: " in run(*command, "--cpu", 100).stdout
    assert "has big" in run(*command, "--add", "huge=2").stderr


def test_unknown_usage_is_undecided(run, on):
    result = run("fit", "--cpu", 1, *on(PutClusterRequest(cluster=LAB, usage_unknown=True)))
    assert (result.exit_code, result.stdout.split()[0]) == (3, "undecided")


def test_tolerations_and_device_filters(run, on):
    detail = {
        "node": "a",
        "taints": [{"key": "team", "value": "ml", "effect": "NoSchedule"}],
        "devices": [{"id": f"GPU-{n}", "product": "Tesla T4", "info": T4} for n in range(2)],
    }
    where = on(PutClusterRequest(cluster=cluster(node("a", gpu=2, cards=T4)), details=[detail]))
    for flags, status in (
        ("", 1),
        ("--tolerate team=web", 1),
        ("--tolerate team", 0),
        ("--tolerate team=ml:NoSchedule", 0),
        ("--tolerate * --deny-gpu-types T4", 1),
    ):
        assert run("fit", "--gpu", 1, "--no-advice", *flags.split(), *where).exit_code == status
    result = run("fit", "--gpu", 1, "--tolerate", "*", "--deny-gpu-ids", "GPU-0", *where)
    assert result.stdout.endswith("GPU-1\n")


def test_sdl_names_its_services_and_its_file(run, on, save):
    where = on(LAB)
    result = run("fit", "-", "--json", *where, stdin=WEB.read_text())
    assert result.exit_code == 0
    assert all(each["services"] for each in groups(result)[0]["placements"])
    broken = save(WEB.read_text().replace("units:", "units: lots #"), "broken.yaml")
    result = run("fit", broken, *where)
    assert result.exit_code == 2
    assert result.stderr.startswith(f"error: {broken}:")


def test_each_group_of_a_file_is_judged(run, on, save):
    small, large = group(unit()), group(unit(cpu=1000))
    small.name = "small"
    path = save(json.dumps([MessageToDict(small), MessageToDict(large)]), "groups.json")
    result = run("fit", path, "--json", *on(LAB))
    assert [each["verdict"] for each in groups(result)] == ["VERDICT_FITS", "VERDICT_NO_FIT"]
    assert result.exit_code == 1
    assert run("fit", path, "--group", "small", *on(LAB)).exit_code == 0


def test_screen_sorts_files_by_outcome(run, save):
    fleet = {"lab": LAB, "busy": cluster(node("a", gpu=(8, 8))), "cpus": cluster(node("a"))}
    files = [f"--inventory={name}={save(each, name)}" for name, each in fleet.items()]
    result = run("screen", "--gpu", 8, "--json", *files)
    (answer,) = groups(result)
    assert [answer[k] for k in ("fitting", "full", "wrongHardware")] == [
        ["lab"],
        ["busy"],
        ["cpus"],
    ]
    assert result.exit_code == 0
    result = run("screen", "--gpu", 8, "--replicas", 9, "--explain", "cpus", *files)
    assert result.exit_code == 1
    assert "fits on 0 of 3 clusters" in result.stdout
    assert "cpus: does not fit" in result.stdout


def test_advice_says_what_is_not_proven():
    advice = rackfit.GroupAdvice(
        suggestions=[{"message": "fewer", "proven": True}, {"message": "less"}],
        growth={"message": "add", "add": [{"nodes": 1}]},
    )
    assert fit_view(rackfit.GroupFit(verdict=rackfit.VERDICT_NO_FIT), advice)[2:5] == [
        "  - fewer",
        "  - less (a smaller change was not ruled out)",
        "  - add (a better set was not ruled out)",
    ]
