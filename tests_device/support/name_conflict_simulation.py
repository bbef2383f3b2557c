"""Members of one name start close together, among faults chosen by a seed."""

from support.clusters import logged, new_fleet


def run(seed):
    """Asserts that exactly one stays. Returns how often either took a new id."""
    fleet = new_fleet("abc"[: 1 + seed % 3], seed)
    below, network = fleet.below, fleet.network
    others = [node.name for node in fleet.nodes]
    if not below(3):  # A previous boot, of which either may hear.
        earlier = fleet.add("x", address="earlier")
        fleet.run_for(below(3000))
        earlier.power_off()
    network.loss = (0, 0, 0.2, 0.4)[below(4)]
    if not below(4):
        network.partition(["one"] + others[:1], ["two"] + others[1:])
    twins = []
    for address in "one", "two":
        seeds = [others[below(len(others))], "one", "two"][: 1 + below(3)]
        twins.append(fleet.add("x", address=address, seeds=seeds))
        fleet.run_for(below((5, 50, 1500, 10_000)[below(4)]))
    network.heal()
    fleet.run_for(6000)
    network.loss = 0
    fleet.run_for(14_000)
    staying = [twin for twin in twins if twin.cluster.members()]
    assert len(staying) == 1, "seed %d: %d stay" % (seed, len(staying))
    assert staying[0].started.poll() is None, seed
    id = staying[0].cluster.member("x").id
    for node in staying + [fleet[name] for name in others]:
        assert node.cluster.members() == others + ["x"], seed
        assert node.cluster.member("x").id == id, seed
    assert logged(
        twins[staying[0] is twins[0]], "another member has the name 'x'"
    ), seed
    return sum([len(logged(twin, "starts again")) for twin in twins])


def run_crowd(seed):
    """The same for three to six at once. Returns how often they took a new id."""
    fleet = new_fleet("abcd"[: 1 + seed % 4], seed)
    others = [node.name for node in fleet.nodes]
    fleet.network.loss = (0, 0.4, 0.4)[fleet.below(3)]
    crowd = []
    for number in range(3 + fleet.below(4)):
        crowd.append(fleet.add("x", address=str(number)))
        crowd[-1].cluster.set_state("address", str(number))
        fleet.run_for(fleet.below((1, 4, 50)[seed % 3]))
    fleet.run_for(10_000)
    fleet.network.loss = 0
    fleet.run_for(14_000)
    staying = [node for node in crowd if node.cluster.members()]
    assert len(staying) == 1, "seed %d: %d stay" % (seed, len(staying))
    assert fleet.agrees() and staying[0].cluster.members() == others + ["x"], seed
    assert staying[0].started.poll() is None, seed
    assert fleet["a"].cluster.get_state("address") == {"x": staying[0].address}, seed
    return sum([len(logged(node, "starts again")) for node in crowd])
