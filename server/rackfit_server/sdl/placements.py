"""One entry of `profiles.placement`: what a group asks of a provider, and what it pays."""

import re
from collections.abc import Container

from msgspec import Struct

from rackfit_server.sdl.findings import show
from rackfit_server.sdl.model import Price, SignedBy
from rackfit_server.sdl.reader import Mapping, Reader
from rackfit_server.sdl.scalars import PRICE_DECIMALS, parse_price

_KEYS = frozenset({"attributes", "signedBy", "pricing"})
_SIGNED_BY_KEYS = frozenset({"allOf", "anyOf"})
_PRICE_KEYS = frozenset({"denom", "amount"})
_DENOM = re.compile(r"[a-zA-Z][a-zA-Z0-9/:._-]{2,127}")
_ONE = 10**PRICE_DECIMALS
_HIGHEST_PRICE = 10_000_000
_PRICE_FORM = f"a plain decimal with at most {PRICE_DECIMALS} places, such as 1000 or 0.5"


class Placement(Struct, gc=False):
    attributes: dict[str, str]
    signed_by: SignedBy
    pricing: Mapping
    """As written. NOTHING if its absence is already reported."""
    prices: dict[str, Price]


def read_placement(
    reader: Reader, placements: Mapping, name: str, profiles_in_use: Container[str]
) -> Placement:
    source = reader.mapping(placements, name, _KEYS, required=True)
    if not name:
        reader.broken_rule(placements, name, "a placement needs a name", of_key=True)
    written = reader.mapping(source, "attributes")
    attributes = {str(key): reader.text(written, key) for key in written}
    signers = reader.mapping(source, "signedBy", _SIGNED_BY_KEYS)
    signed_by = SignedBy(reader.texts(signers, "allOf"), reader.texts(signers, "anyOf"))
    pricing = reader.mapping(source, "pricing", required=True)
    prices = {}
    for profile in pricing:
        reader.in_use = in_use = profile in profiles_in_use
        price = reader.mapping(pricing, profile, _PRICE_KEYS, required=True)
        reader.in_use = True  # Go reads even the prices that nothing uses.
        prices[profile] = _price(reader, price, in_use)
    return Placement(attributes, signed_by, pricing, prices)


def _price(reader: Reader, source: Mapping, in_use: bool) -> Price:
    written = reader.text(source, "denom", required=True)
    denom = written.strip()
    if written and not _DENOM.fullmatch(denom):
        reader.error(source, "denom", f"{show(denom)} is not a denomination such as uact")
    amount = reader.amount(source, "amount", parse_price, _PRICE_FORM)
    if amount == 0 or (in_use and amount and amount > _HIGHEST_PRICE * _ONE):
        reader.error(source, "amount", f"`amount` must be above 0, up to {_HIGHEST_PRICE}")
    whole, fraction = divmod(amount or 0, _ONE)
    return Price(denom, f"{whole}.{str(fraction).zfill(PRICE_DECIMALS)}")
