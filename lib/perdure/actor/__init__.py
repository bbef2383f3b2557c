"""The actor runtime. Its public names are imported from `perdure` itself."""

# What every system needs, lowest first: nested imports would overflow a board's stack.
for _name in (
    "future toolbox actor.messages actor.ref actor.cell actor.supervision actor.actor "
    "actor.lifecycle actor.scheduler actor.dispatcher actor.event_stream"
).split():
    __import__("perdure." + _name)
