"""A Home Assistant device on real firmware, whose stack is small and floats are single."""

from dev.environment import ROOT
from dev.wifi import make_image, write_app

IRRIGATION = ROOT / "tools/perdure_tools/templates/irrigation/main.py"
# With a journal that is full, so that writes collect garbage.
MORE = """
soil = system.store.log("soil")
while not soil.latest() or soil.latest().sequence_nr < 70:
    soil.append({"moisture": 0, "more": bytes(900)})
garden.sensor("soil", soil, key="moisture")
garden.number("depth", min=0.1, max=0.7, step=0.1)
garden.text("note", on_change=lambda text: soil.append({"moisture": len(text)}))
try:
"""


def test_the_irrigation_controller_obeys_within_a_picos_stack(lab):
    broker = lab.mosquitto()
    seen = broker.observe()
    source = IRRIGATION.read_text("utf-8").replace("\ntry:\n", MORE)
    settings = {"node_name": "north", "mqtt": {"broker": "mqtt://broker.lan"}}
    board = lab.board(make_image(write_app(lab.folder / "garden", source, settings)))

    def expect(entity_id, state, within_s=20):
        topic = f"perdure/north/{entity_id}/state"
        lab.run_until(lambda: seen.payloads(topic)[-1:] == [state.encode()], within_s)

    def command(entity_id, payload, state=None):
        broker.publish(f"perdure/north/{entity_id}/set", payload.encode())
        expect(entity_id, state or payload)

    expect("text/note", "", within_s=120)
    command("number/depth", "0.7")
    command("number/minutes", "1")
    for lap in range(10):
        command("text/times", f"6:{lap:02}")
        command("text/note", "x" * (245 + lap))
        command("valve/valve", "CLOSE", "closed")
        command("valve/valve", "OPEN", "open")
    expect("sensor/soil", "254")
    expect("valve/valve", "closed", within_s=70)
    print(board.heap(), "and", board.chip.stack_headroom(), "bytes of stack to spare")
    assert board.chip.stack_headroom() > 0 and not board.resets
    assert "Traceback" not in board.printed
