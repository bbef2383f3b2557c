"""For testing actors and stores, on a laptop or a board; see docs/testing.md."""

from perdure._lazy import load, refuse_star_import

# Type checkers and editors find the same names in __init__.pyi.
_EXPORTS = (
    "broker Broker ",
    "fleet Fleet ",
    "journal_suite check_journal ",
    "network SimulatedNetwork ",
    "nor_flash PowerCut SimulatedFlash ",
    "power_cuts sweep_power_cuts ",
    "probe Probe ",
    "rig Rig ",
    "scripted ScriptedStore ",
    "snapshot_suite check_snapshot_store ",
    "virtual_toolbox VirtualToolbox ",
)
refuse_star_import(globals())


def __getattr__(name: str) -> object:
    return load(__name__, name, _EXPORTS)
