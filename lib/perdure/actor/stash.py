"""Setting messages aside, and putting them back."""

from perdure.actor.messages import NO_MESSAGE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.actor.cell import Cell


class StashError(Exception):
    """The stash is full, or there is no message to put in it."""


def stash(cell: "Cell") -> None:
    system = cell._system
    if system._message is NO_MESSAGE:
        raise StashError(
            "%s has nothing to stash: a message is stashed once, while it is being "
            "received, and not from a hook or a persist handler" % cell.path
        )
    stashed = cell._stash or []
    if len(stashed) >= cell._slots:
        raise StashError(
            "the stash of %s is full (mailbox_size is %d)"
            % (cell.path, cell._slots // 2)
        )
    stashed += system._message, cell._actor.sender
    cell._stash = stashed
    system._message = NO_MESSAGE


def unstash_all(cell: "Cell") -> None:
    while cell._stash:
        cell._mailbox.insert(0, cell._stash[-1])
        cell._stash.pop()
    cell._schedule()
