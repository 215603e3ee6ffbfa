"""Everything that `import rackfit` offers. `X as X` tells type checkers that X is exported."""

# isort: skip_file

from rackfit._async_client import AsyncClient as AsyncClient
from rackfit._client import Client as Client
from rackfit._mirror import AsyncMirror as AsyncMirror, Mirror as Mirror
from rackfit._operations.inventory import Fleet as Fleet
from rackfit._watch import FleetWatch as FleetWatch, Watch as Watch
from rackfit_common.connections import Tls as Tls
from rackfit_common.copies import clone as clone
from rackfit_common.errors import (
    AlreadyExistsError as AlreadyExistsError,
    DeadlineExceededError as DeadlineExceededError,
    FailedPreconditionError as FailedPreconditionError,
    InvalidRequestError as InvalidRequestError,
    LimitError as LimitError,
    NotFoundError as NotFoundError,
    PermissionDeniedError as PermissionDeniedError,
    RackfitError as RackfitError,
    UnauthenticatedError as UnauthenticatedError,
    UnavailableError as UnavailableError,
    Violation as Violation,
)
from rackfit_common.free.amounts import (
    UNLIMITED as UNLIMITED,
    NodeUsage as NodeUsage,
    Usage as Usage,
    node_usage as node_usage,
    usage as usage,
)
from rackfit_common.quantities import (
    approximate_bytes as approximate_bytes,
    format_bytes as format_bytes,
    format_cpu as format_cpu,
    parse_bytes as parse_bytes,
    parse_cpu as parse_cpu,
    parse_quantity as parse_quantity,
)
from rackfit_common.replay import Change as Change
from rackfit_common.requests import (
    AskOptions as AskOptions,
    FitOptions as FitOptions,
    fit_request as fit_request,
)
from rackfit_common.snapshot import Snapshot as Snapshot
from rackfit_proto.akash.base.attributes.v1.attribute_pb2 import Attribute as Attribute
from rackfit_proto.akash.deployment.v1beta4.groupspec_pb2 import GroupSpec as GroupSpec
from rackfit_proto.akash.inventory.v1.inventory_pb2 import (
    CPU as CPU,
    GPU as GPU,
    Cluster as Cluster,
    CPUInfo as CPUInfo,
    GPUInfo as GPUInfo,
    Memory as Memory,
    Node as Node,
    NodeCapabilities as NodeCapabilities,
    NodeResources as NodeResources,
    ResourcePair as ResourcePair,
    Storage as Storage,
    StorageInfo as StorageInfo,
)
from rackfit_proto.akash.provider.v1.status_pb2 import Status as Status
from rackfit_proto.k8s.io.apimachinery.pkg.api.resource.quantity_pb2 import Quantity as Quantity
from rackfit_proto.rackfit.v1.advice_pb2 import (
    AddedNodes as AddedNodes,
    GroupAdvice as GroupAdvice,
    Growth as Growth,
    NodePool as NodePool,
    Overhead as Overhead,
    Suggestion as Suggestion,
    SuggestionKind as SuggestionKind,
)
from rackfit_proto.rackfit.v1.cluster_pb2 import (
    Allocation as Allocation,
    Amounts as Amounts,
    ClusterInfo as ClusterInfo,
    ClusterObject as ClusterObject,
    ClusterSummary as ClusterSummary,
    ClusterTerms as ClusterTerms,
    Device as Device,
    DeviceShare as DeviceShare,
    GpuSku as GpuSku,
    GpuTotal as GpuTotal,
    Header as Header,
    KubernetesInfo as KubernetesInfo,
    NodeDetail as NodeDetail,
    OutOfService as OutOfService,
    OutOfServiceCause as OutOfServiceCause,
    Overcommit as Overcommit,
    ProviderAttributes as ProviderAttributes,
    SignedAttributes as SignedAttributes,
    SourceKind as SourceKind,
    Taint as Taint,
    VolumeRoom as VolumeRoom,
)
from rackfit_proto.rackfit.v1.demand_pb2 import (
    Demand as Demand,
    DemandUnit as DemandUnit,
    DeviceFilter as DeviceFilter,
    Toleration as Toleration,
    Volume as Volume,
)
from rackfit_proto.rackfit.v1.fit_pb2 import (
    RANK_MOST_COPIES as RANK_MOST_COPIES,
    RANK_TIGHTEST as RANK_TIGHTEST,
    VERDICT_FITS as VERDICT_FITS,
    VERDICT_NO_FIT as VERDICT_NO_FIT,
    VERDICT_UNDECIDED as VERDICT_UNDECIDED,
    BestDomain as BestDomain,
    BidCheck as BidCheck,
    Candidate as Candidate,
    GroupFit as GroupFit,
    GroupScreen as GroupScreen,
    Placement as Placement,
    Rank as Rank,
    RdmaNetwork as RdmaNetwork,
    RdmaRequest as RdmaRequest,
    Reason as Reason,
    ReasonCode as ReasonCode,
    Span as Span,
    Verdict as Verdict,
)
from rackfit_proto.rackfit.v1.plan_pb2 import (
    GpuHolder as GpuHolder,
    GpuRoom as GpuRoom,
    Loss as Loss,
    Move as Move,
    PendingCause as PendingCause,
    PodInTheWay as PodInTheWay,
    RoomPlan as RoomPlan,
)
from rackfit_proto.rackfit.v1.reservation_pb2 import (
    Hold as Hold,
    Reservation as Reservation,
    ReservationState as ReservationState,
)
from rackfit_proto.rackfit.v1.service_pb2 import (
    AdviseResponse as AdviseResponse,
    CompileSdlResponse as CompileSdlResponse,
    ExplainPodResponse as ExplainPodResponse,
    FitRequest as FitRequest,
    FitResponse as FitResponse,
    GetMapResponse as GetMapResponse,
    GetNodeResponse as GetNodeResponse,
    GetUsageResponse as GetUsageResponse,
    MakeRoomResponse as MakeRoomResponse,
    PlanDrainResponse as PlanDrainResponse,
    ReserveResponse as ReserveResponse,
    ResetCause as ResetCause,
    ScreenResponse as ScreenResponse,
    WatchClustersResponse as WatchClustersResponse,
    WatchResponse as WatchResponse,
)
