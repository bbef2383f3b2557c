"""Makes `boot()` take the board's name, and do without its servers and serial lines."""

from typing import Any

from perdure import crypto
from perdure.device import network, node_names
from perdure.flash.regions import file
from perdure_tools.check.child.protocol import Job
from perdure_tools.check.child.report import Report
from perdure_tools.check.child.wrapping import around


def install(job: Job, report: Report) -> None:
    @around(node_names, "name_node")
    def name_node(original: Any, settings: Any, folder: str) -> None:
        settings.node_name = job.node_name or settings.node_name
        if settings.cluster:
            settings.cluster.uart = None
        original(settings, folder)

    @around(network, "connect_mqtt")
    def connect_mqtt(original: Any, system: Any, *rest: Any) -> None:
        original(system, *rest)

        # As if a broker took each message, so that an outbox converts its whole backlog.
        def submit(request: Any, spare: int = 0) -> Any:
            request.set_result(None)
            return request

        system.mqtt._submit = submit

    def stores_in_memory(*_: object) -> tuple[object, object]:
        from perdure.persistence import InMemoryJournal, InMemorySnapshotStore

        report.add("jetstream")
        return InMemoryJournal(), InMemorySnapshotStore()

    vars(network).update(
        jetstream_stores=stores_in_memory, _read_ca_file=lambda *_: None
    )
    vars(node_names).update(
        _chip_id=lambda folder: job.chip_id, can_meet_a_board=lambda settings: False
    )
    # No frame leaves this process, which has none of the laptop's packages for AES.
    vars(crypto).update(aes_cbc=lambda key, iv: (_copy, _copy))
    vars(file).update(flush_to_disk=lambda file: None, sync_name=lambda path: None)


def _copy(blocks: bytes, output: bytearray) -> None:
    output[: len(blocks)] = blocks
