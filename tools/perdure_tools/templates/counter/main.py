"""The board runs this file at every boot, and `perdure run` does on a laptop."""

import perdure
from counter import Counter

system = perdure.boot()
# A counter whose storage fails stops. This starts another, after 1 s to a minute.
system.spawn(perdure.backoff_on_stop(Counter, 1000, 60_000), "counter")
system.run_forever()
