"""Every way in which a ResourcePair can be absent, empty, zero or set."""

from itertools import product

from tests.wire.by_hand import field

QUANTITIES = [None, b"", field(1, "0"), field(1, "7")]


def _optional(number, body):
    return b"" if body is None else field(number, body)


PAIRS = [
    None,
    field(1, field(1, "3")) + field(3, field(1, "key"), field(2, "value")),
    *(b"".join(map(_optional, (1, 2, 4), each)) for each in product(QUANTITIES, repeat=3)),
]


def node(name, shape):
    """Each of its seven pairs takes another shape, so a run of shapes gives each of them all."""
    pairs = [PAIRS[(shape + slot) % len(PAIRS)] for slot in range(7)]
    for slot in range(3):
        # CPU, memory and GPU wrap their pair, in a message that may itself be empty or absent.
        pairs[slot] = _optional(1, pairs[slot]) or (b"" if slot % 2 else None)
    resources = b"".join(map(_optional, range(1, 8), pairs))
    return field(1, name) + field(2, resources) + _optional(3, b"" if shape % 2 else None)


def pool(name, shape):
    return _optional(1, PAIRS[shape]) + field(2, field(1, name))


def cluster(nodes, pools=()):
    return b"".join([*(field(1, each) for each in nodes), *(field(2, each) for each in pools)])


NODES = [node(f"n{shape}", shape) for shape in range(len(PAIRS))]
NODES += [field(1, "bare"), field(1, "hollow") + field(2)]
CLUSTER = cluster(NODES, [pool(f"p{shape}", shape) for shape in range(len(PAIRS))])
