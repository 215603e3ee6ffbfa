"""HAMi's annotations: the cards that a node shares, and the shares that a pod holds."""

from typing import NamedTuple

import msgspec

NODE_ANNOTATION = "hami.io/node-nvidia-register"
POD_ANNOTATION = "hami.io/vgpu-devices-allocated"


class Card(msgspec.Struct, frozen=True):
    """HAMi omits zero values, so a card with no `health` is unhealthy."""

    id: str
    count: int = 0
    """How many containers can share it."""
    devmem: int = 0
    """MiB. Like `devcore`, a percentage, it may be more than the card has."""
    devcore: int = 0
    type: str = ""
    health: bool = False


class Share(NamedTuple):
    """Names one measure of one card, so that it can be summed like any other resource."""

    card: str
    measure: str


def read_cards(annotation: str) -> tuple[Card, ...]:
    """A node's cards, from either encoding. Raises ValueError when they cannot be read."""
    try:
        if annotation.lstrip().startswith("["):
            cards = msgspec.json.decode(annotation, type=tuple[Card, ...], strict=False)
        else:
            cards = tuple(_older_card(text) for text in annotation.split(":") if text.strip())
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(str(error)) from None
    if len({card.id for card in cards}) < len(cards):
        raise ValueError("two cards have one id")
    if not all(0 <= n < 2**31 for card in cards for n in (card.count, card.devmem, card.devcore)):
        raise ValueError("a card has an amount that is out of range")
    return cards


def _older_card(text: str) -> Card:
    card, count, devmem, devcore, product, _numa, health, *_ = map(str.strip, text.split(","))
    return Card(card, int(count), int(devmem), int(devcore), product, health.lower() == "true")


def read_shares(annotation: str) -> list[dict[Share, int]]:
    """What each of a pod's containers holds, in order.

    Anyone who can create a pod can write this, so an entry that cannot be read is passed over. The
    pod's requests still count against its node.
    """
    containers: list[dict[Share, int]] = []
    for container in annotation.strip().removesuffix(";").split(";"):
        shares: dict[Share, int] = {}
        for entry in container.split(":"):
            try:
                card, _vendor, mib, percent, *_ = map(str.strip, entry.split(","))
                taken = {"slots": 1, "devmem": int(mib), "devcore": int(percent)}
            except ValueError:
                continue
            for measure, value in taken.items():
                # A MIG share follows its card's id with the slice, in brackets.
                share = Share(card.partition("[")[0], measure)
                shares[share] = shares.get(share, 0) + min(max(value, 0), 2**31)
        containers.append(shares)
    return containers
