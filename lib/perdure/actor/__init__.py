"""The actor runtime. Its public names are imported from `perdure` itself."""

# All of it loads now, since the heap may be in holes when a part is first needed.
# Lowest first: nested imports would overflow a board's stack.
for _name in (
    "future toolbox actor.messages actor.ref actor.cell actor.supervision actor.watch "
    "actor.stash actor.timers actor.actor actor.lifecycle actor.shortage "
    "actor.scheduler actor.dispatcher actor.event_stream actor.ask actor.pipe "
    "actor.extension actor.shutdown"
).split():
    __import__("perdure." + _name)
