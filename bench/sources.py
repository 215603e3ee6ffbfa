"""Reading an inventory file, beside protobuf's own JSON parser."""

import json
import random
from collections.abc import Iterable
from functools import partial

import yaml
from google.protobuf import json_format

from bench.harness import Options, Row, best_times
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Cluster
from rackfit_server.sources.files import parse_inventory
from tests.support import build


def run(options: Options) -> Iterable[Row]:
    chance = random.Random(options.seed)
    for size in (100,) if options.quick else (100, 5000):
        cluster = build.cluster(*(_node(number, chance) for number in range(size)))
        document = json_format.MessageToDict(cluster)
        for form, text, load in (
            ("JSON", json.dumps(document, indent=2), json.loads),
            ("YAML", yaml.dump(document, Dumper=yaml.CSafeDumper), _load_yaml),
        ):
            calls = [partial(parse_inventory, text, "bench"), partial(_plainly, load, text)]
            ours, theirs = best_times(calls, 0 if options.quick else 2)
            name = f"Read and check {size:,} nodes of {form}"
            yield Row(name, ours / 1000, "ms", theirs / 1000, "protobuf's json_format")


def _node(number: int, chance: random.Random):
    return build.node(
        f"node-{number}",
        cpu=(64, f"{chance.randrange(64_000)}m"),
        memory=("512Gi", chance.randrange(2**39)),
        gpu=(8, chance.randrange(9)),
        fabric="infiniband",
    )


def _load_yaml(text: str):
    return yaml.load(text, yaml.CSafeLoader)


def _plainly(load, text: str) -> Cluster:
    return json_format.ParseDict(load(text), Cluster())
