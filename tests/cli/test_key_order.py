"""JSON is the same from one run to the next."""

import json
from string import ascii_lowercase

import pytest

from rackfit_proto.rackfit.v1.cluster_pb2 import NodeDetail
from rackfit_proto.rackfit.v1.service_pb2 import GetClusterResponse
from rackfit_server.cli.views.as_json import exact, spelt_out
from rackfit_server.formats.json_replies import print_reply


@pytest.mark.parametrize("printer", [exact, spelt_out, lambda each: json.loads(print_reply(each))])
def test_maps_are_sorted_and_fields_are_not(printer):
    keys = list(ascii_lowercase)
    detail = NodeDetail(
        node="n",
        labels=dict.fromkeys(keys, "x"),
        resources={key: {"allocatable": {"string": "1"}} for key in keys},
        allocations=[{"requests": dict.fromkeys(keys, 1)}],
    )
    (printed,) = printer(GetClusterResponse(details=[detail]))["details"]
    maps = printed["labels"], printed["resources"], printed["allocations"][0]["requests"]
    assert list(map(list, maps)) == [keys] * 3
    assert next(iter(printed)) == "node"
