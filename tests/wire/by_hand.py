"""Protobuf encoded from field numbers, so that a wrong number in proto/ cannot hide."""


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, *parts):
    """An integer, or text and bytes that are joined."""
    if parts and isinstance(parts[0], int):
        return varint(number << 3) + varint(parts[0])
    body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return varint(number << 3 | 2) + varint(len(body)) + body


def fields(*values, start=1):
    return b"".join(field(number, value) for number, value in enumerate(values, start))


def pair(allocatable, allocated):
    return fields(field(1, allocatable), field(1, allocated))


def node(name, *prefixes, extra=b""):
    """`extra` goes at the end of the node and of messages at each depth within it."""
    card = fields("nvidia", "10de", "h100", "2330", "SXM5", "80Gi") + extra
    resources = fields(
        fields(pair("64", "3720m"), fields("0", "AMD", "EPYC", 64, "amd64")),
        fields(pair("512Gi", "0")),
        fields(pair("1", "0"), card),
        pair("1Ti", "1Gi") + field(4, field(1, "2Ti"), extra) + extra,
        pair("5", "1"),
        pair("6", "2"),
        pair("63", "3"),
    )
    hcas = b"".join(field(4, prefix) for prefix in prefixes)
    capabilities = fields("beta3", "rdma/ib", "infiniband") + hcas
    return fields(name, resources + extra, capabilities + extra) + extra
