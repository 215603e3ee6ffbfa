"""The node labels that Akash's provider selects on when it schedules a lease.

A running lease keeps selecting on them, so one is removed only when it is known to be false.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from rackfit_common.free.skus import sku_of
from rackfit_proto.akash.inventory.v1.inventory_pb2 import GPUInfo
from rackfit_server.hardware.gpu_catalog import MODELS
from rackfit_server.hardware.gpu_models import gpu_from_product
from rackfit_server.sources.kubernetes.gpu_labels import AKASH_GPU_KEY, AKASH_GPU_PREFIX
from rackfit_server.sources.kubernetes.storage import AKASH_CLASS_PREFIX
from rackfit_server.sources.kubernetes.view import ClusterView
from rackfit_server.sources.kubernetes.volumes import MANAGED

NVIDIA_PRESENT = "nvidia.com/gpu.present"
"""NVIDIA's device plugin runs only where this is set."""
_VALID_KEY = re.compile(r"akash\.network/[\w.-]{1,62}[A-Za-z0-9]", re.ASCII)


def labels_on(view: ClusterView, name: str) -> dict[str, str]:
    machine = view.machines.get(name)
    facts = machine.facts if machine else view.excluded.get(name)
    return facts.labels if facts else {}


def label_changes(view: ClusterView, name: str) -> dict[str, str | None]:
    """What to set on a node, with None for what to remove. Other labels are never touched."""
    machine, present = view.machines.get(name), labels_on(view, name)
    if not machine or machine.facts.out_of_service:
        return {MANAGED: None} if MANAGED in present else {}
    on_host = view.cards_on_host(name)
    cards = machine.gpus.info or on_host or []
    wanted = {f"{AKASH_CLASS_PREFIX}{each}": "1" for each in view.pools.classes_for_leases(name)}
    wanted |= {key: str(count) for key, count in Counter(_gpu_keys(cards)).items()}
    # One key that Kubernetes refuses, as too long, would take the others with it.
    wanted = {key: value for key, value in wanted.items() if _VALID_KEY.fullmatch(key)}
    wanted[MANAGED] = "true"
    if any(card.vendor == "nvidia" for card in cards):
        wanted[NVIDIA_PRESENT] = "true"

    def is_false(key: str) -> bool:
        if key.startswith(AKASH_CLASS_PREFIX):
            return view.pools.rules_out(name, key.removeprefix(AKASH_CLASS_PREFIX))
        if not (claim := AKASH_GPU_KEY.fullmatch(key)):
            return False
        if not cards:
            # Kubernetes alone counts none also while a device plugin is down.
            return on_host is not None and not machine.gpus.resources
        return all(_contradicts(card, claim) for card in (*cards, *(on_host or ())))

    stale = [key for key in present if key not in wanted and is_false(key)]
    return dict.fromkeys(stale) | {k: v for k, v in wanted.items() if present.get(k) != v}


def _contradicts(card: GPUInfo, claim: re.Match[str]) -> bool:
    """Whether the card is surely not one that the label describes."""
    vendor, model, detail, value = claim.groups()
    if card.name == model:
        known = {"ram": card.memory_size, "interface": _interface(card)}.get(detail)
        return bool(known) and known != value
    # Akash may have another name for the same card, and a slice does not say what it was cut from.
    named = gpu_from_product(model, vendor=vendor).name
    return card.name != named and card.name in MODELS and named in MODELS


def _gpu_keys(cards: Sequence[GPUInfo]) -> Iterator[str]:
    for card in cards:
        if card.name in ("", "unknown"):
            continue
        key = f"{AKASH_GPU_PREFIX}{card.vendor}.model.{card.name}"
        yield key
        if card.memory_size:
            yield f"{key}.ram.{card.memory_size}"
        if interface := _interface(card):
            yield f"{key}.interface.{interface}"


def _interface(card: GPUInfo) -> str:
    return sku_of(card.vendor, card.name, card.memory_size, card.interface).interface
