"""Prints the members and what north's meter reads, for as long as it runs."""

import perdure
from perdure.cluster import ClusterError

system = perdure.boot(homes={"meter": lambda board: board})
while True:
    reading = system.cluster.request("meter", "north", "read")
    try:
        while reading.poll() is perdure.PENDING:
            system.run_for(50)
        print(system.cluster.members(), reading.poll())
    except ClusterError:
        pass
