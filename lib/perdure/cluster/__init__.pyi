from typing import Any

from perdure.cluster.config import ClusterExtensionConfig as ClusterExtensionConfig
from perdure.cluster.core import ClusterCore as ClusterCore
from perdure.cluster.errors import AttemptsExhausted as AttemptsExhausted
from perdure.cluster.errors import ClusterError as ClusterError
from perdure.cluster.errors import RequestFailed as RequestFailed
from perdure.cluster.errors import RequestTimeout as RequestTimeout
from perdure.cluster.events import ActivationTerminated as ActivationTerminated
from perdure.cluster.events import ClusterEvent as ClusterEvent
from perdure.cluster.events import GossipUpdate as GossipUpdate
from perdure.cluster.events import Shutdown as Shutdown
from perdure.cluster.events import ShutdownFailed as ShutdownFailed
from perdure.cluster.events import Startup as Startup
from perdure.cluster.events import StartupFailed as StartupFailed
from perdure.cluster.events import StartupMode as StartupMode
from perdure.cluster.events import Topology as Topology
from perdure.cluster.extension import ClusterExtension as ClusterExtension
from perdure.cluster.extension import ClusterExtensionGeneric as ClusterExtensionGeneric
from perdure.cluster.extension import ClusterExtensionId as ClusterExtensionId
from perdure.cluster.gossiper import Gossiper as Gossiper
from perdure.cluster.gossiper import SeedProvider as SeedProvider
from perdure.cluster.identity_lookup import TOPIC_KIND as TOPIC_KIND
from perdure.cluster.identity_lookup import ActivatedKind as ActivatedKind
from perdure.cluster.identity_lookup import IdentityLookup as IdentityLookup
from perdure.cluster.identity_lookup import KindRegistry as KindRegistry
from perdure.cluster.identity_lookup import PidCache as PidCache
from perdure.cluster.lifecycle_errors import (
    ClusterProviderError as ClusterProviderError,
)
from perdure.cluster.lifecycle_errors import GossipStart as GossipStart
from perdure.cluster.lifecycle_errors import PubSubError as PubSubError
from perdure.cluster.lifecycle_errors import RemotingError as RemotingError
from perdure.cluster.lifecycle_errors import ShutdownError as ShutdownError
from perdure.cluster.lifecycle_errors import StartClientFailed as StartClientFailed
from perdure.cluster.lifecycle_errors import StartMemberFailed as StartMemberFailed
from perdure.cluster.locking import PlacementLock as PlacementLock
from perdure.cluster.member_list import ClusterProvider as ClusterProvider
from perdure.cluster.member_list import ClusterTopology as ClusterTopology
from perdure.cluster.member_list import Member as Member
from perdure.cluster.member_list import MemberList as MemberList
from perdure.cluster.metrics import ClusterMetrics as ClusterMetrics
from perdure.cluster.metrics import MetricsDisabled as MetricsDisabled
from perdure.cluster.pub_sub import ClusterIdentity as ClusterIdentity
from perdure.cluster.pub_sub import PubSubCore as PubSubCore

_HEAP_KIB: int

def _has_heap(size: int) -> bool: ...
def _part(name: str) -> Any: ...
def _once(name: str) -> Any: ...
