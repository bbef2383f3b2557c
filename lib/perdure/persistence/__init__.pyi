from perdure.persistence.base import PersistentActorBase as PersistentActorBase
from perdure.persistence.delivery import AtLeastOnceDelivery as AtLeastOnceDelivery
from perdure.persistence.delivery import (
    MaxUnconfirmedMessagesExceeded as MaxUnconfirmedMessagesExceeded,
)
from perdure.persistence.delivery import UnconfirmedWarning as UnconfirmedWarning
from perdure.persistence.errors import CorruptSnapshot as CorruptSnapshot
from perdure.persistence.errors import EventsDeleted as EventsDeleted
from perdure.persistence.errors import JournalError as JournalError
from perdure.persistence.errors import JournalFull as JournalFull
from perdure.persistence.errors import PersistenceError as PersistenceError
from perdure.persistence.errors import SequenceMismatch as SequenceMismatch
from perdure.persistence.errors import SnapshotError as SnapshotError
from perdure.persistence.errors import WriteRejected as WriteRejected
from perdure.persistence.extension import PersistenceExtension as PersistenceExtension
from perdure.persistence.extension import (
    PersistenceExtensionId as PersistenceExtensionId,
)
from perdure.persistence.memory import InMemoryJournal as InMemoryJournal
from perdure.persistence.memory import InMemorySnapshotStore as InMemorySnapshotStore
from perdure.persistence.outbox import DROP_OLDEST as DROP_OLDEST
from perdure.persistence.outbox import REFUSE_WRITES as REFUSE_WRITES
from perdure.persistence.outbox import Outbox as Outbox
from perdure.persistence.outbox import OutboxGap as OutboxGap
from perdure.persistence.persistent_actor import Eventsourced as Eventsourced
from perdure.persistence.persistent_actor import PersistentActor as PersistentActor
from perdure.persistence.protocol import Confirmed as Confirmed
from perdure.persistence.protocol import DeleteMessagesFailure as DeleteMessagesFailure
from perdure.persistence.protocol import DeleteMessagesSuccess as DeleteMessagesSuccess
from perdure.persistence.protocol import DeleteMessagesTo as DeleteMessagesTo
from perdure.persistence.protocol import DeleteSnapshot as DeleteSnapshot
from perdure.persistence.protocol import DeleteSnapshotFailure as DeleteSnapshotFailure
from perdure.persistence.protocol import DeleteSnapshots as DeleteSnapshots
from perdure.persistence.protocol import (
    DeleteSnapshotsFailure as DeleteSnapshotsFailure,
)
from perdure.persistence.protocol import (
    DeleteSnapshotsSuccess as DeleteSnapshotsSuccess,
)
from perdure.persistence.protocol import DeleteSnapshotSuccess as DeleteSnapshotSuccess
from perdure.persistence.protocol import Forwarded as Forwarded
from perdure.persistence.protocol import GetHighestSequenceNr as GetHighestSequenceNr
from perdure.persistence.protocol import HighestSequenceNr as HighestSequenceNr
from perdure.persistence.protocol import JournalMessage as JournalMessage
from perdure.persistence.protocol import JournalResponse as JournalResponse
from perdure.persistence.protocol import LoadSnapshot as LoadSnapshot
from perdure.persistence.protocol import LoadSnapshotFailed as LoadSnapshotFailed
from perdure.persistence.protocol import LoadSnapshotResult as LoadSnapshotResult
from perdure.persistence.protocol import LoopMessageSuccess as LoopMessageSuccess
from perdure.persistence.protocol import RecoverySuccess as RecoverySuccess
from perdure.persistence.protocol import ReplayedMessage as ReplayedMessage
from perdure.persistence.protocol import ReplayMessages as ReplayMessages
from perdure.persistence.protocol import ReplayMessagesFailure as ReplayMessagesFailure
from perdure.persistence.protocol import SaveSnapshot as SaveSnapshot
from perdure.persistence.protocol import SaveSnapshotFailure as SaveSnapshotFailure
from perdure.persistence.protocol import SaveSnapshotSuccess as SaveSnapshotSuccess
from perdure.persistence.protocol import SnapshotMessage as SnapshotMessage
from perdure.persistence.protocol import SnapshotResponse as SnapshotResponse
from perdure.persistence.protocol import WriteMessageFailure as WriteMessageFailure
from perdure.persistence.protocol import WriteMessageRejected as WriteMessageRejected
from perdure.persistence.protocol import WriteMessages as WriteMessages
from perdure.persistence.protocol import WriteMessagesFailed as WriteMessagesFailed
from perdure.persistence.protocol import (
    WriteMessagesSuccessful as WriteMessagesSuccessful,
)
from perdure.persistence.protocol import WriteMessageSuccess as WriteMessageSuccess
from perdure.persistence.query import CaughtUp as CaughtUp
from perdure.persistence.query import follow as follow
from perdure.persistence.query import persistence_ids as persistence_ids
from perdure.persistence.retention import Retention as Retention
from perdure.persistence.state import AsyncHandlerInvocation as AsyncHandlerInvocation
from perdure.persistence.state import (
    PendingHandlerInvocation as PendingHandlerInvocation,
)
from perdure.persistence.state import PersistentActorState as PersistentActorState
from perdure.persistence.state import PersistentEnvelope as PersistentEnvelope
from perdure.persistence.state import (
    StashingHandlerInvocation as StashingHandlerInvocation,
)
from perdure.persistence.store_actors import JournalActor as JournalActor
from perdure.persistence.store_actors import SnapshotActor as SnapshotActor
from perdure.persistence.stores import Journal as Journal
from perdure.persistence.stores import SnapshotStore as SnapshotStore
from perdure.persistence.stores import check_write as check_write
from perdure.persistence.stores import decode_snapshot as decode_snapshot
from perdure.persistence.values import MAX_SEQUENCE_NR as MAX_SEQUENCE_NR
from perdure.persistence.values import PersistentRepr as PersistentRepr
from perdure.persistence.values import Recovery as Recovery
from perdure.persistence.values import Snapshot as Snapshot
from perdure.persistence.values import SnapshotMetadata as SnapshotMetadata
from perdure.persistence.values import (
    SnapshotSelectionCriteria as SnapshotSelectionCriteria,
)
