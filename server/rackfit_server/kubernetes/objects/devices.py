"""Dynamic Resource Allocation: devices that drivers publish, and claims on them."""

from typing import Annotated

import msgspec

from rackfit_server.kubernetes.objects.meta import NodeSelector, Object, Part, one_of
from rackfit_server.kubernetes.objects.nodes import Taint
from rackfit_server.kubernetes.objects.pods import Present, Toleration

Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class Attribute(Part, frozen=True):
    """It has one of these, unless it is of a type that rackfit does not read."""

    number: Int64 | None = msgspec.field(default=None, name="int")
    flag: bool | None = msgspec.field(default=None, name="bool")
    string: str | None = None
    version: str | None = None

    unread = ("ints", "bools", "strings", "versions")


class Figure(Part, frozen=True):
    value: str = "0"


class Range(Part, frozen=True):
    min: str = "0"
    max: str = ""
    step: str = ""


class RequestPolicy(Part, frozen=True):
    default: str = ""
    valid_values: tuple[str, ...] = ()
    valid_range: Range | None = None


class Capacity(Part, frozen=True):
    value: str = "0"
    request_policy: RequestPolicy | None = None


class CounterSet(Part, frozen=True):
    name: str = ""
    counters: dict[str, Figure] = {}


class Consumption(Part, frozen=True):
    counter_set: str = ""
    counters: dict[str, Figure] = {}


class Reach(Part, frozen=True):
    """The nodes that can use a device. One of these is given."""

    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False


class DeviceBody(Reach, frozen=True):
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    consumes_counters: tuple[Consumption, ...] = ()
    taints: tuple[Taint, ...] = ()
    allow_multiple_allocations: bool = False
    binds_to_node: bool = False


class SliceDevice(DeviceBody, frozen=True):
    name: str = ""
    basic: DeviceBody | None = None
    """Where v1beta1 has the rest."""


class Pool(Part, frozen=True):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(Reach, frozen=True):
    driver: str = ""
    pool: Pool = Pool()
    devices: tuple[SliceDevice, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()


class ResourceSlice(Object, frozen=True):
    path = "apis/resource.k8s.io/v1/resourceslices"
    spec: SliceSpec = SliceSpec()


class Cel(Part, frozen=True):
    expression: str = ""

    closed = True


class DeviceSelector(Part, frozen=True):
    cel: Cel = Cel()

    closed = True


class ClassSpec(Part, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    extended_resource_name: str = ""

    unread = ("config",)
    closed = True


class DeviceClass(Object, frozen=True):
    path = "apis/resource.k8s.io/v1/deviceclasses"
    spec: ClassSpec = ClassSpec()


class TaintedDevices(Part, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()


class TaintRuleSpec(Part, frozen=True):
    device_selector: TaintedDevices | None = None
    taint: Taint = Taint()


class DeviceTaintRule(Object, frozen=True):
    path = "apis/resource.k8s.io/v1/devicetaintrules"
    spec: TaintRuleSpec = TaintRuleSpec()


class CapacityRequests(Part, frozen=True):
    requests: dict[str, str] = {}

    closed = True


class Wish(Part, frozen=True):
    """One way to meet a request."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: Annotated[str, one_of("ExactCount", "All")] = "ExactCount"
    count: int = 0
    """0 is 1, unless it asks for all."""
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequests = CapacityRequests()

    closed = True


class Request(Wish, frozen=True):
    """v1beta1 has the fields of `exactly` in the request itself."""

    exactly: Wish | None = None
    first_available: tuple[Wish, ...] = ()

    @property
    def wishes(self) -> dict[str, Wish]:
        """In order, by the names that an allocation gives them."""
        named = {f"{self.name}/{each.name}": each for each in self.first_available}
        return named or {self.name: self.exactly or self}


class DeviceConstraint(Part, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""

    closed = True


class DeviceClaim(Part, frozen=True):
    requests: tuple[Request, ...] = ()
    constraints: tuple[DeviceConstraint, ...] = ()

    # A driver's configuration may hold anything, so it is never read.
    unread = ("config",)
    closed = True


class ResourceClaimSpec(Part, frozen=True):
    devices: DeviceClaim = DeviceClaim()

    closed = True


class Result(Part, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False
    share_id: str = msgspec.field(default="", name="shareID")
    consumed_capacity: dict[str, str] = {}

    unread = ("request", "tolerations")


class Results(Part, frozen=True):
    results: tuple[Result, ...] = ()


class ClaimAllocation(Part, frozen=True):
    devices: Results = Results()
    node_selector: NodeSelector | None = None


class ResourceClaimStatus(Part, frozen=True):
    allocation: ClaimAllocation | None = None
    reserved_for: tuple[Present, ...] = ()


class ResourceClaim(Object, frozen=True):
    path = "apis/resource.k8s.io/v1/resourceclaims"
    namespaced = True
    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ResourceClaimStatus = ResourceClaimStatus()

    @property
    def taken(self) -> tuple[Result, ...]:
        """Admin access takes nothing."""
        results = self.status.allocation.devices.results if self.status.allocation else ()
        return tuple(each for each in results if not each.admin_access)


class ClaimTemplateSpec(Part, frozen=True):
    spec: ResourceClaimSpec = ResourceClaimSpec()

    unread = ("metadata",)
    closed = True


class ResourceClaimTemplate(Object, frozen=True):
    path = "apis/resource.k8s.io/v1/resourceclaimtemplates"
    namespaced = True
    spec: ClaimTemplateSpec = ClaimTemplateSpec()
