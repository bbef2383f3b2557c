from perdure.actor.actor import Actor as Actor
from perdure.actor.ask import AskTimeout as AskTimeout
from perdure.actor.backoff import backoff_on_failure as backoff_on_failure
from perdure.actor.backoff import backoff_on_stop as backoff_on_stop
from perdure.actor.cell import StashError as StashError
from perdure.actor.messages import ActorKilled as ActorKilled
from perdure.actor.messages import DeadLetter as DeadLetter
from perdure.actor.messages import Failure as Failure
from perdure.actor.messages import Kill as Kill
from perdure.actor.messages import PoisonPill as PoisonPill
from perdure.actor.messages import Terminated as Terminated
from perdure.actor.messages import UnhandledMessage as UnhandledMessage
from perdure.actor.ref import ActorRef as ActorRef
from perdure.actor.supervision import ESCALATE as ESCALATE
from perdure.actor.supervision import RESTART as RESTART
from perdure.actor.supervision import RESUME as RESUME
from perdure.actor.supervision import STOP as STOP
from perdure.actor.supervision import (
    ActorInitializationError as ActorInitializationError,
)
from perdure.actor.supervision import AllForOne as AllForOne
from perdure.actor.supervision import OneForOne as OneForOne
from perdure.actor.supervision import default_decider as default_decider
from perdure.actor.system import ActorSystem as ActorSystem
from perdure.actor.system import Extension as Extension
from perdure.actor.system import ExtensionId as ExtensionId
from perdure.device import boot as boot
from perdure.device import open_store as open_store
from perdure.future import PENDING as PENDING
from perdure.future import Future as Future
from perdure.future import failed as failed
from perdure.future import ready as ready
from perdure.toolbox import Toolbox as Toolbox

__version__: str
