"""Small random clusters and groups that exercise every rule of fit."""

from tests.support.build import A100, H100, T4, cluster, group, node, unit

CARDS = [[], [H100] * 4, [H100] * 4, [T4] * 2, [A100] * 3, [H100] * 2 + [T4] * 2, [H100, A100, T4]]
MODELS = [
    [],
    [],
    ["nvidia"],
    ["nvidia/model/h100"],
    ["nvidia/model/t4", "nvidia/model/*/ram/40960Mi"],
]


def random_case(rng, nodes, units, replicas):
    def machine(name):
        cards = rng.choice(CARDS)
        return node(
            name,
            cpu=rng.choice([None, -1, *[(rng.randint(4, 14), rng.randint(0, 3))] * 14]),
            memory=rng.randint(6, 16) * 2**36 + rng.randint(0, 2),
            gpu=(len(cards) + rng.choice([0, 0, 0, 2]), rng.choice([0, 0, 1])),
            cards=cards,
            fabric=rng.choice(["infiniband", "infiniband", "infiniband", "roce", None]),
            rdma=rng.choice([3, 8]),
            classes=rng.choice([["fast"], ["fast"], []]),
        )

    labels = rng.choice(
        [[None], [None, {"rdma": "true"}], [None, *[{"interconnect/group": g} for g in "aab"]]]
    )

    def service():
        gpus = rng.choice([0, 1, 1, 2])
        return unit(
            rng.randint(1, replicas),
            cpu=rng.randint(1, 6),
            memory=rng.randint(1, 6) * 2**36 + rng.randint(0, 1),
            gpu=gpus,
            models=rng.choice(MODELS) if gpus else [],
            volumes=rng.choice([[]] * 8 + [[("fast", "10Gi")], [("ram", "64Gi")]]),
            **((gpus and rng.choice(labels)) or {}),
        )

    pin = {"capabilities/rdma/fabric/infiniband": "true"} if rng.random() < 0.1 else None
    return (
        cluster(*(machine(f"n{i}") for i in range(nodes)), fast=f"{20 * replicas}Gi"),
        group(*(service() for _ in range(units)), requirements=pin),
    )
