"""Takes over from actor_meter, or from the water meter of Perdure 0.5 and before."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

    from perdure.store import Counter


def carry_over(litres: "Counter", at_pause: "Counter") -> None:
    """Call it before any pulse is counted. On other boards it does nothing."""

    def convert(snapshot: "Any", events: "Iterator[Any]") -> None:
        if isinstance(snapshot, dict):
            snapshot = snapshot["litres"], snapshot["since_pause"]
        total, since_pause = snapshot or (0, 0)
        for event in events:
            if isinstance(event, int):
                total, since_pause = total + event, since_pause + event
            elif isinstance(event, tuple):
                total, since_pause = event
            else:
                since_pause = 0
        if total > litres.value:
            # The total comes last, so that a power cut before it has both set again.
            at_pause.set(total - since_pause)
            litres.set(total)

    litres.store.retire_actor("water-meter", convert)
