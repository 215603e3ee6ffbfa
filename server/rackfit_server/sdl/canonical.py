"""The JSON that the version hash covers: what Go writes, with its keys sorted."""

from msgspec.json import Encoder

_encode = Encoder(order="sorted").encode
_GO_ESCAPES = [(character.encode(), rb"\u%04x" % ord(character)) for character in "<>&\u2028\u2029"]


def canonical_json(part: object) -> bytes:
    data = _encode(part)
    for raw, escaped in _GO_ESCAPES:
        if raw[0] in data:  # Looking for one byte is much quicker than a replace that finds none.
            data = data.replace(raw, escaped)
    return data
