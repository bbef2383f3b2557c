"""Spawning, starting and stopping.

A request sets a state bit at once, so that no further message is handled, and leaves
the work to a signal. Signals run one after another from the dispatcher, so the stack
is as shallow for a deep hierarchy as for a flat one. Each is safe to repeat, and is
repeated if it runs out of heap.
"""

from perdure.actor import supervision
from perdure.actor.actor import Actor
from perdure.actor.cell import (
    CLOSED,
    DEAD,
    ENDING,
    FAILED,
    HELD,
    STARTING,
    STOPPING,
    SUSPENDED,
    Cell,
)
from perdure.actor.ref import check_returned
from perdure.actor.stash import unstash_all
from perdure.actor.watch import announce_death

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_MAX_NAME = 255


def spawn(
    parent: Cell, factory: "Callable[[], Actor]", name: "str | None", mailbox_size: int
) -> Cell:
    system = parent._system
    serial = system._next_serial()
    children = parent._children or {}
    problem = None
    if not callable(factory):
        problem = "give a class or a function that makes the actor, not %r" % (factory,)
    elif type(mailbox_size) is not int or mailbox_size < 1:
        problem = "mailbox_size must be 1 or more, not %r" % (mailbox_size,)
    elif name is not None and not _is_valid(name):
        problem = (
            "a name is 1 to %d characters, with no '/', no control characters and no "
            "'$' in front" % _MAX_NAME
        )
    elif name in children:
        problem = "%s already exists" % children[name].path
    if problem:
        raise ValueError("cannot spawn %r: %s" % (name or "an actor", problem))
    if parent._state & CLOSED:
        raise RuntimeError("cannot spawn %r: %s has stopped" % (name, parent.path))

    # An unnamed actor goes by its serial number, which unlike text takes no heap.
    key = name or serial
    cell = Cell(system, parent, key, serial, factory, mailbox_size)
    if parent._state & (FAILED | STARTING | SUSPENDED):
        cell._state |= SUSPENDED
    parent._children = children
    children[key] = cell
    try:
        system._signal(start, cell)
    except MemoryError:
        del children[key]
        raise
    return cell


def _is_valid(name: object) -> bool:
    if type(name) is not str or not 0 < len(name) <= _MAX_NAME or name[0] == "$":
        return False
    for char in name:
        if char < " " or char == "/" or "~" < char < "\xa0":
            return False
    return True


def start(cell: Cell, restarted_by: "BaseException | None" = None) -> None:
    """Make a new instance, and run its `pre_start` or `post_restart`."""
    try:
        actor = cell._factory()
        if not isinstance(actor, Actor):
            raise TypeError("the factory gave %r, which is not an Actor" % (actor,))
        if actor._perdure_cell is None:
            for name in "ref", "sender", "system":
                own = getattr(actor, name, None)
                if own is not None and own is not cell._system:
                    raise TypeError("an actor's %r is set by the system" % name)
        elif actor._perdure_cell._actor is actor:
            raise TypeError(
                "the factory gave the instance that runs as " + actor._perdure_cell.path
            )
        actor._perdure_cell = actor.ref = cell
        actor.system = cell._system
        actor.sender = None
        cell._actor = actor
        actor._perdure_prepare()
        if restarted_by is None:
            check_returned(cell._actor.pre_start())
        else:
            check_returned(cell._actor.post_restart(restarted_by))
        actor._perdure_start()
    except BaseException as error:
        supervision.fail_to_start(cell, error)
        cell._state |= ENDING
        try:
            end_incarnation(cell)
        except MemoryError:
            pass  # The restart or the stop that follows does the rest.
        if not isinstance(error, Exception):
            raise
    finally:
        cell._state &= ~STARTING
    supervision.release(cell)


def run_hook(cell: Cell, name: str, *arguments: object) -> "type | None":
    """Call a hook when it is too late to supervise. Returns the type of its failure."""
    try:
        if cell._actor is not None:
            check_returned(getattr(cell._actor, name)(*arguments))
    except Exception as error:
        kind = type(error)
        try:
            cell._system._log(cell, "failed in " + name, error)
        except MemoryError:
            pass
        return kind
    return None


def end_incarnation(cell: Cell) -> None:
    """Let go of the instance, and of all that a restart resets."""
    actor = cell._actor
    if actor is not None:
        if cell._stash:
            unstash_all(cell)
        if cell._timers:
            for key in cell._timers:
                cell._timers[key].cancel()
            cell._timers = None
        if cell._behaviours:
            cell._behaviours = None
        actor._perdure_end()
        cell._actor = cell._behaviour = None
    cell._state &= ~(HELD | ENDING)


def children_of(cell: Cell) -> "list[Cell]":
    """Newest first."""
    if not cell._children:
        return []
    return sorted(cell._children.values(), key=lambda child: -child._serial)


def once_children_stopped(cell: Cell, step: "Callable[[Cell], None]") -> None:
    children: Any = cell._children or ()
    for key in children:
        if children[key]._state & STOPPING:
            cell._after_children = step
            return
    cell._system._insist(step, cell)
    if cell._after_children:
        cell._after_children = None


def stop(cell: Cell) -> None:
    if not cell._state & STOPPING:
        signal_stop(cell)
        cell._state |= STOPPING


def signal_stop(cell: Cell) -> None:
    try:
        cell._system._insist(_stop_children, cell)
    except MemoryError:
        cell._system._shortage.note()


def _stop_children(cell: Cell) -> None:
    cell._state |= CLOSED
    for child in children_of(cell):
        stop(child)
    once_children_stopped(cell, _finish_stopping)


def _finish_stopping(cell: Cell) -> None:
    try:
        if not cell._state & ENDING:
            cell._state |= ENDING
            run_hook(cell, "post_stop")
    finally:
        end_incarnation(cell)
        _bury(cell)


def _bury(cell: Cell) -> None:
    cell._state |= DEAD
    cell._slots = 0
    parent: Any = cell._parent
    if parent is not None:
        if parent._children.get(cell._name) is cell:
            del parent._children[cell._name]
        if parent._after_children:
            once_children_stopped(parent, parent._after_children)
    cell._system.event_stream.unsubscribe(cell)

    urgent, mailbox = cell._urgent, cell._mailbox
    if urgent is not None:
        while urgent:
            reply = urgent[0]
            del urgent[0]
            cell._drop(reply, None)
        cell._urgent = None
    while mailbox:
        message, sender = mailbox[0], mailbox[1]
        del mailbox[0]
        del mailbox[0]
        cell._drop(message, sender)
    announce_death(cell)
