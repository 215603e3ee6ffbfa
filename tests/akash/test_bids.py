"""A stock provider's first-fit beside the exact verdict, and choosing among many providers."""

import gzip
import json
from collections import Counter

import pytest
from click.testing import CliRunner
from google.protobuf.json_format import ParseDict

from rackfit import (
    RANK_MOST_COPIES,
    RANK_TIGHTEST,
    VERDICT_FITS,
    VERDICT_NO_FIT,
    VERDICT_UNDECIDED,
    Cluster,
    ClusterTerms,
    GroupFit,
    GroupSpec,
    InvalidRequestError,
)
from rackfit_proto.rackfit.v1.service_pb2 import ScreenRequest
from rackfit_server.adapters.units import read_group
from rackfit_server.answers.bidding import check_bid
from rackfit_server.cli import main
from rackfit_server.inventory.model import Inventory
from tests.support.ask import ask_locally, codes, fit, supply_of, verdict
from tests.support.build import H100, T4, cluster, group, node, unit
from tests.support.outside import ROOT, corpus

ANY = ["nvidia/model/*"]


def bid(nodes, *units, **fields):
    return fit(cluster(*nodes), group(*units), check_bid=True, **fields)


def test_the_last_unit_goes_first_and_the_order_of_nodes_matters():
    nodes, units = (
        [node("gpu", cpu=8, gpu=1), node("cpu", cpu=8)],
        [unit(cpu=6, gpu=1, models=ANY), unit(cpu=6)],
    )
    answer = bid(nodes, *units)
    assert (verdict(answer), answer.bid.first_fit) == ("FITS", VERDICT_NO_FIT)
    assert (codes(answer.bid), answer.bid.reasons[0].unit_ids) == (["FIRST_FIT"], [1])
    assert "unit 2 on gpu" in answer.bid.reasons[0].message
    assert not bid(nodes[::-1], *units).bid.reasons
    assert not bid(nodes, *units[::-1]).bid.reasons
    assert not fit(cluster(*nodes), group(*units)).HasField("bid")


@pytest.mark.parametrize(
    ("first", "refused"),
    [({}, True), ({"memory": 1}, True), ({"cpu": 0}, False), ({"gpu": (1, 1)}, False)],
)
def test_the_first_model_that_matches_is_kept_even_where_memory_then_lacks(first, refused):
    nodes = [node("a", **{"gpu": 1, "cards": T4, **first}), node("b", gpu=2)]
    answer = bid(nodes, unit(2, gpu=1, models=ANY))
    assert verdict(answer) == "FITS"
    assert ["settles on nvidia t4" in r.message for r in answer.bid.reasons] == [True] * refused


@pytest.mark.parametrize("first", [unit(cpu=2), unit(gpu=1, models=["nvidia/model/t4"])], ids="cg")
def test_no_model_is_kept_from_a_node_that_an_earlier_unit_filled(first):
    nodes = [node("a", cpu=2, gpu=1, cards=T4), node("b", gpu=2)]
    assert bid(nodes, unit(2, gpu=1, models=ANY), first).bid.first_fit == VERDICT_FITS


def test_a_refusal_to_bid_names_the_first_node_that_an_earlier_unit_took():
    nodes = [node("small", cpu=1, memory=1), *(node(name, cpu=6, gpu=1) for name in "ab")]
    units = unit(cpu=6, gpu=1, models=ANY), unit(2, cpu=4)
    (reason,) = bid([*nodes, node("c", cpu=8)], *units).bid.reasons
    assert "unit 2 on a" in reason.message


@pytest.mark.parametrize(
    ("nodes", "units", "accepted"),
    [
        ([node("a", cpu=5), node("b", cpu=3)], [unit(3, cpu=2)], True),
        ([node("a", cpu=5), node("b", cpu=3)], [unit(4, cpu=2)], False),
        ([node("a", cpu=2), node("b", cpu=4)], [unit(cpu=2), unit(2, cpu=2)], True),
        ([node("a", memory=5)], [unit(memory=1), unit(2, memory=2)], True),
        ([node("a", memory=5)], [unit(memory=2), unit(2, memory=2)], False),
        ([node("a", cpu=-1)], [unit()], False),
        ([node("a", gpu=2)], [unit(2, gpu=1, models=ANY)], True),
        ([node("a", gpu=2, cards=[H100])], [unit(2, gpu=1, models=ANY)], True),
        ([node("a", gpu=2)], [unit(gpu=1, models=["nvidia/model/h100/ram/40Gi"])], False),
        ([node("a", gpu=2)], [unit(gpu=1, models=[*ANY, "intel/model/*"])], False),
        ([node("a", classes=["fast"])], [unit(volumes=[("fast", 1)])], True),
        ([node("a")], [unit(volumes=[("fast", 1)])], False),
    ],
)
def test_first_fit_counts_as_a_provider_does(nodes, units, accepted):
    answer = fit(cluster(*nodes, fast=9), group(*units), check_bid=True)
    assert answer.bid.first_fit == (VERDICT_FITS if accepted else VERDICT_NO_FIT)


def test_every_reason_comes_in_one_list_beside_what_is_not_known():
    volumes = [("ram", 1)] * 5
    spec = group(unit(cpu=99, volumes=volumes), requirements={"region": "eu"})
    answer = fit(cluster(node("a")), spec, check_bid=True, terms={"provider": {}})
    expected = {"ATTRIBUTE_MISSING", "CAPABILITY_MISSING", "TOO_MANY_VOLUMES", "INSUFFICIENT_CPU"}
    assert set(codes(answer.bid)) == expected
    assert "its price" in answer.bid.unchecked
    assert len(bid([node("a")], unit()).bid.unchecked) == len(answer.bid.unchecked) + 1


def test_a_provider_may_bid_on_what_does_not_fit_and_unknowns_stay_unknown():
    answer = bid([node("a", gpu=(2, 1), cards=[H100, T4])], unit(gpu=1, models=["nvidia/model/t4"]))
    assert (verdict(answer), answer.bid.first_fit, codes(answer.bid)) == (
        "NO_FIT",
        VERDICT_FITS,
        [],
    )
    assert (
        bid([node("a", gpu=1, cards=[])], unit(gpu=1, models=ANY)).bid.first_fit
        == VERDICT_UNDECIDED
    )
    with pytest.raises(InvalidRequestError, match="check_bid"):
        fit(cluster(), demand={"units": [{}]}, check_bid=True)


def test_first_fit_on_the_corpus():
    """It accepts nothing that does not fit, save by ignoring RDMA or the busy cards of a mix."""
    wrong = Counter()
    for line in gzip.decompress(corpus("fit/cases.jsonl.gz").read_bytes()).splitlines()[::4]:
        case = json.loads(line)
        supply = supply_of(ParseDict(case["cluster"], Cluster()))
        asked = read_group(ParseDict(case["groupSpec"], GroupSpec()))
        accepted = check_bid(supply, (), asked, GroupFit(), float("inf")).first_fit == VERDICT_FITS
        wrong[case["family"], accepted] += accepted != case["fits"]
    assert {family for family, accepted in +wrong if accepted} == {"rdma", "mixed"}
    assert wrong["edge", False] > 0


def provider(gpus, region=None, cards=H100):
    attributes = {"region": region, "capabilities/gpu/vendor/nvidia/model/h100": "true"}
    listed = [{"key": key, "value": value} for key, value in attributes.items()]
    terms = region and ClusterTerms(
        provider={"attributes": listed, "host_uri": f"https://{region}"}
    )
    return Inventory(cluster(node("a", gpu=gpus, cards=cards)), terms=terms)


FLEET = {
    "busy": provider((8, 7), "eu"),
    "large": provider(8, "eu"),
    "odd": provider(3, "eu"),
    "other": provider(8, "eu", T4),
    "silent": provider(16),
    "snug": provider(2, "eu"),
    "west": provider(8, "us"),
}


def screened(**fields):
    spec = group(unit(gpu=2, models=["nvidia/model/h100"]), requirements={"region": "eu"})
    return ask_locally(FLEET, ScreenRequest(group_spec=spec, **fields)).groups[0]


def test_checked_fits_rank_before_unchecked_ones_and_those_before_refusals():
    most = screened(rank=RANK_MOST_COPIES, check_bid=True).candidates
    assert [(each.cluster_name, each.copies) for each in most] == [
        *(("large", 4), ("odd", 1), ("snug", 1), ("silent", 8)),
        *(("busy", 0), ("west", 0), ("other", 0)),
    ]
    assert (most[0].address, most[0].attributes[0].value) == ("https://eu", "eu")
    assert [each.key for each in most[3].unchecked_requirements] == ["region"]
    assert [each.HasField("reason") for each in most] == [False] * 4 + [True] * 3
    assert "region=eu" in most[5].reason.message
    assert [bool(each.bid.reasons) for each in most] == [False] * 4 + [True] * 3
    tightest = screened(rank=RANK_TIGHTEST, top=3).candidates
    assert [each.cluster_name for each in tightest] == ["snug", "odd", "large"]
    assert [each.cluster_name for each in screened(top=2).candidates] == ["large", "odd"]
    assert not screened().candidates


def test_a_screen_keeps_to_the_names_and_attributes_given():
    named = screened(clusters=["snug", "busy", "gone"], top=9)
    assert (named.fitting, named.full, len(named.candidates)) == (["snug"], ["busy"], 2)
    declared = screened(attributes=[{"key": "reg*", "value": "us"}])
    assert (declared.fitting, declared.requirements_unmet) == ([], ["west"])
    with pytest.raises(InvalidRequestError, match="top"):
        screened(top=1001)


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT / "tests/field/cases/akash-first-fit-would-refuse")
    ranked = CliRunner().invoke(
        main, ["screen", "deploy.yaml", "-i", "x=cluster.yaml", "--rank", "tightest"]
    )
    assert "fits, no bid" in ranked.stdout
    (file := tmp_path / "provider.yaml").write_text("attributes: [{key: region, value: eu}]")
    asked = ["fit", "deploy.yaml", "-i", "cluster.yaml", "--provider-config", str(file)]
    refused = CliRunner().invoke(main, asked)
    said = " ".join(refused.stdout.split())
    assert refused.exit_code == 1
    assert all(words in said for words in ("does not declare", "first-fit", "its price"))
