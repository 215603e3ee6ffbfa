"""What an SDL compiles to.

Attributes have the names of the protobuf fields, and encode under the keys of Akash's JSON. A field
with a default is left out of the JSON while it has that value, as Go's `omitempty` does. Parts are
shared between services, so nothing changes one once it is built.
"""

from enum import IntEnum

from msgspec import Struct, field


class Part(Struct, omit_defaults=True, gc=False):
    """The base of every part of the model."""


class Attribute(Part, order=True):
    key: str
    value: str = ""


class Value(Part):
    val: str


class Processors(Part):
    """Millicores, or GPUs."""

    units: Value
    attributes: tuple[Attribute, ...] = ()


class Memory(Part):
    quantity: Value = field(name="size")


class Volume(Part):
    name: str
    quantity: Value = field(name="size")
    attributes: tuple[Attribute, ...] = ()


class EndpointKind(IntEnum):
    SHARED_HTTP = 0
    RANDOM_PORT = 1
    LEASED_IP = 2


class Endpoint(Part):
    sequence_number: int
    kind: EndpointKind = EndpointKind.SHARED_HTTP


class Resources(Part):
    id: int
    cpu: Processors
    memory: Memory
    storage: list[Volume]
    gpu: Processors
    endpoints: list[Endpoint]


class Proxy(Part, rename="camel"):
    buffering_disable: bool = False
    buffer_size: int = 0
    buffers_number: int = 0
    buffers_size: int = 0
    busy_buffers_size: int = 0
    connect_timeout: int = 0


class HttpOptions(Part, rename="camel"):
    max_body_size: int
    read_timeout: int
    send_timeout: int
    next_tries: int
    next_timeout: int
    next_cases: list[str]
    proxy_buffer_size: int = 0
    proxy: Proxy | None = None


class Expose(Part, rename="camel"):
    port: int
    external_port: int
    proto: str
    service: str
    global_: bool = field(name="global")
    hosts: list[str] | None
    http_options: HttpOptions
    ip: str
    endpoint_sequence_number: int


class Mount(Part, rename="camel"):
    name: str
    mount: str
    read_only: bool


class Permissions(Part):
    read: tuple[str, ...] = ()


class Tee(Part):
    type: str
    attestation: bool


class Params(Part):
    storage: list[Mount] | None
    permissions: Permissions | None = None
    tee: Tee | None = None


class Credentials(Part):
    host: str
    email: str
    username: str
    password: str


class Service(Part, rename="camel"):
    name: str
    image: str
    command: list[str] | None
    args: list[str] | None
    env: list[str] | None
    resources: Resources
    count: int
    expose: list[Expose]
    credentials: Credentials | None
    params: Params | None = None
    rdma_group: str = ""
    interconnect_group: str = ""
    """The same protobuf field as `rdma_group`, under another JSON key."""


class ManifestGroup(Part):
    name: str
    services: list[Service]


class SignedBy(Part):
    all_of: list[str] | None
    any_of: list[str] | None


class Requirements(Part):
    signed_by: SignedBy
    attributes: list[Attribute] | None


class Price(Part):
    denom: str
    amount: str
    """With 18 decimals."""


class Unit(Part):
    resource: Resources
    count: int
    price: Price


class GroupSpec(Part):
    name: str
    requirements: Requirements
    resources: list[Unit]
