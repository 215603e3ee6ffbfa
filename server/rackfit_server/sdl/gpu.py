"""A compute profile's `gpu`."""

import re

from rackfit_server.sdl import limits
from rackfit_server.sdl.findings import NOTHING, Guess, show
from rackfit_server.sdl.model import Attribute, Processors, Value
from rackfit_server.sdl.rdma import RDMA_KEYS, Rdma, read_rdma
from rackfit_server.sdl.reader import Mapping, Reader
from rackfit_server.sdl.scalars import parse_card_memory, parse_devices, split_size

_KEYS = frozenset({"units", "attributes"})
_ATTRIBUTE_KEYS = RDMA_KEYS | {"vendor"}
_MODEL_KEYS = frozenset({"model", "ram", "interface"})
_MOST = 24
_NONE = Processors(Value("0"))
_ATTRIBUTE_KEY = re.compile(r"[a-zA-Z][\w/.-]{1,126}[\w*]?", re.ASCII)


def read_gpu(reader: Reader, resources: Mapping) -> tuple[Processors, Rdma | None]:
    written = resources.get("gpu")
    if written is None:
        return _NONE, None
    if isinstance(written, str) or written == []:
        reader.warn(resources, "gpu", "this asks for no GPU: `gpu` takes `units` and `attributes`")
        return _NONE, None
    reader.allow_repeats(written)
    gpu = reader.closed_mapping(resources, "gpu", _KEYS)
    units: int | None = 0
    if gpu.get("units") is not None:
        units = reader.amount(gpu, "units", parse_devices, "a whole number of GPUs")
    if units and units > _MOST:
        reader.broken_rule(gpu, "units", f"a replica may have at most {_MOST} GPUs")
    if gpu.get("attributes") is None:
        if units:
            reader.error(gpu, "units", "GPUs need `attributes`, such as `{vendor: {nvidia: }}`")
        return _NONE, None
    reader.allow_repeats(gpu["attributes"])
    source = reader.closed_mapping(gpu, "attributes", _ATTRIBUTE_KEYS)
    attributes = [Attribute(key, "true") for key in _cards(reader, source)]
    rdma = None if RDMA_KEYS.isdisjoint(source) else read_rdma(reader, source)
    if rdma:
        attributes += rdma.attributes()
        if units == 0:
            reader.error(source, rdma.spelling, f"`{rdma.spelling}` needs GPU `units` above 0")
    elif units == 0:
        reader.broken_rule(gpu, "attributes", "GPU `attributes` need `units` above 0", of_key=True)
    return Processors(Value(str(units or 0)), tuple(sorted(attributes))), rdma


def _cards(reader: Reader, attributes: Mapping) -> set[str]:
    """An attribute key for each acceptable GPU."""
    vendors = reader.mapping(attributes, "vendor")
    if attributes.get("vendor") is None:
        reader.error(attributes, "vendor", "GPU `attributes` need a `vendor`, such as `{nvidia: }`")
    keys: set[str] = set()
    for name in vendors:
        if name != "nvidia" and not _is_other_vendor(reader, vendors, name):
            continue
        models = reader.mappings(vendors, name, _MODEL_KEYS)
        if len(keys) + len(models) > limits.GPU_MODELS:
            raise reader.refusal(vendors, name, f"over the limit of {limits.GPU_MODELS} GPU models")
        for model in models or [NOTHING]:
            key = f"vendor/{name.lower()}/model/{'*' if model is NOTHING else _card(reader, model)}"
            at, field = (vendors, name) if model is NOTHING else (model, "model")
            if not _ATTRIBUTE_KEY.fullmatch(key):
                cause = (
                    f"{show(key)} is no attribute key: use letters, digits, `.`, `-` and `_`, "
                    "128 at most, and `*` only for a model with no `ram` or `interface`"
                )
                reader.error(at, field, cause)
            elif key in keys:
                reader.error(at, field, f"{show(key)} is listed twice")
            keys.add(key)
    if not keys and vendors is not NOTHING:
        reader.warn(attributes, "vendor", "no vendor is named, so any nvidia GPU will do")
    return keys or {"vendor/nvidia/model/*"}


def _is_other_vendor(reader: Reader, vendors: Mapping, name: str) -> bool:
    """Tell a vendor from a stray key, with a warning for either."""
    models = vendors[name]
    if name in _MODEL_KEYS or name in RDMA_KEYS or not isinstance(models, list | None):
        cause = f"{show(name)} is ignored: `vendor` takes vendors, each with a list of models"
        reader.warn(vendors, name, cause, of_key=True)
        return False
    cause = f"Akash's own tools know only `nvidia`, and give another hash for {show(name)}"
    reader.warn(vendors, name, cause, Guess(name, ("nvidia",)), of_key=True)
    return True


def _card(reader: Reader, source: Mapping) -> str:
    card = reader.text(source, "model")
    if not card:
        reader.warn(source, "model", "no `model` is given, so the attribute has an empty one")
    if source.get("ram") is not None:
        gi = reader.amount(source, "ram", parse_card_memory, "a size such as 80Gi")
        card += f"/ram/{gi or 0}Gi"
        if gi is not None and split_size(source["ram"]) != (gi, "Gi"):
            reader.warn(source, "ram", f"{show(source['ram'])} is read as {gi}Gi")
    if interface := reader.choice(source, "interface", ("pcie", "sxm"), even_unused=True):
        card += f"/interface/{interface}"
    return card
