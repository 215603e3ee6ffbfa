"""What every node pool must satisfy, wherever it comes from."""

import math
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from rackfit_common import limits
from rackfit_common.errors import InvalidRequestError
from rackfit_common.quantities import parse_cpu, parse_size
from rackfit_proto.rackfit.v1.advice_pb2 import NodePool
from rackfit_server.hardware.rdma import FABRICS, fabric_named
from rackfit_server.hardware.skus import parse_gpu_model
from rackfit_server.inventory.checks import TAINT_EFFECTS, refuse, unreadable

_SMALLEST_SIZE = 2**20


def check_node_pools(pools: Sequence[NodePool], path: str = "pools") -> None:
    """Raise InvalidRequestError naming the first field at fault."""
    if len(pools) > limits.POOLS:
        raise InvalidRequestError.at(path, f"give at most {limits.POOLS} pools")
    names: set[str] = set()
    for index, pool in enumerate(pools):
        check_node_pool(pool, f"{path}[{index}]")
        if pool.name in names:
            raise InvalidRequestError.at(
                f"{path}[{index}].name", f"two pools are named {pool.name!r}"
            )
        names.add(pool.name)


def check_node_pool(pool: NodePool, path: str) -> None:
    refuse(f"{path}.", _faults(pool))


def _faults(pool: NodePool) -> Iterator[tuple[str, str]]:
    if not pool.name.strip() or len(pool.name) > limits.NAME_LENGTH:
        yield "name", f"a pool needs a name of 1 to {limits.NAME_LENGTH} characters"
    for field, parse in _PARSERS.items():
        if cause := unreadable(attrgetter(field)(pool), parse):
            yield field, cause
    if pool.gpu > limits.DEVICES_PER_NODE:
        yield "gpu", f"a machine has at most {limits.DEVICES_PER_NODE} GPUs"
    if pool.gpu_model and not pool.gpu:
        yield "gpu", "say how many GPUs of that model a machine has"
    rdma = pool.rdma
    if fabric_named(rdma.fabric) not in ("", *FABRICS):
        yield "rdma.fabric", "give infiniband or roce"
    if (pool.HasField("rdma") or pool.rdma_units) and not (rdma.fabric or rdma.resource_name):
        yield "rdma", "give its fabric, its resource_name or both"
    for field, items in ("storage_classes", pool.storage_classes), ("taints", pool.taints):
        if len(items) > limits.LIST_ITEMS:
            yield field, f"give at most {limits.LIST_ITEMS}"
    for index, taint in enumerate(pool.taints):
        if not taint.key:
            yield f"taints[{index}].key", "a taint needs a key"
        if taint.effect not in TAINT_EFFECTS:
            yield f"taints[{index}].effect", f"give one of {', '.join(TAINT_EFFECTS)}"
    if pool.HasField("max_nodes") and pool.min_nodes > pool.max_nodes:
        yield "min_nodes", f"{pool.min_nodes} is above max_nodes, {pool.max_nodes}"
    if not 0 <= pool.price < math.inf:
        yield "price", f"a price is a number of 0 or more, not {pool.price}"


def _size(text: str) -> int:
    size = parse_size(text)
    if 0 < size < _SMALLEST_SIZE:
        raise InvalidRequestError(f"{text[:80]!r} is only {size} bytes; give a size such as 64Gi")
    return size


_AMOUNTS: dict[str, Callable[[str], object]] = {"cpu": parse_cpu, "memory": _size, "storage": _size}
_PARSERS = {prefix + name: _AMOUNTS[name] for prefix in ("", "overhead.") for name in _AMOUNTS}
_PARSERS["gpu_model"] = parse_gpu_model
