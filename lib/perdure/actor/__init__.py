"""The actor runtime. Apps import its names from `perdure` itself."""

# ruff: noqa: F401, I001
# Lowest first, so that none nests in another: a board's stack holds about seven nested
# imports, and the app needs some of them.
import perdure._io.sleep
import perdure.future
import perdure.toolbox
import perdure.actor.messages
import perdure.actor.ref
import perdure.actor.actor
import perdure.actor.scheduler
import perdure.actor.cell
import perdure.actor.shortage
import perdure.actor.supervision
import perdure.actor.dispatcher
