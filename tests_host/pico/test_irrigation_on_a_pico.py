"""The irrigation template's handlers on real firmware, whose stack is small."""

from emulated_pico import EmulatedPico

from support.journal_samples import perdure

# A Pico has no sockets, so this plays the clients. Each gets a task, as from asyncio.
CLIENTS = """
import asyncio
import microdot

class Client(microdot.AsyncBytesIO):
    def get_extra_info(self, name): pass
    async def awrite(self, data):
        print(data.decode())

async def start_server(server, host, port):
    for line, body in (
        ("POST /minutes", "minutes=1"), ("POST /times", "times=7pm"),
        ("POST /water", ""), ("GET /", ""), ("POST /stop", ""), ("POST /times", "times=7"),
    ):
        client = Client((
            "%s HTTP/1.0\\nHost: a\\nOrigin: http://a\\nContent-Length: %d\\n"
            "Content-Type: application/x-www-form-urlencoded\\n"
            "Authorization: Basic OnR3ZWx2ZSBjaGFycw==\\n\\n%s" % (line, len(body), body)
        ).encode())
        await asyncio.create_task(server.handle_request(client, client))
    print("all answered")

microdot.Microdot.start_server = start_server
"""


def test_each_form_is_stored_within_the_stack(
    stock, image_of, tmp_path, capsys, report
):
    app = tmp_path / "garden"
    perdure(capsys, "new", app, "--template", "irrigation-page")
    (app / "main.py").write_text(CLIENTS + (app / "main.py").read_text())
    (app / "perdure.json").write_text(
        '{"journal_kib": 64, "watchdog_ms": 8000, "app": {"port": 80}}'
    )
    (app / "perdure.secrets.json").write_text(
        '{"app": {"page_password": "twelve chars"}}'
    )
    with EmulatedPico(image_of(app, stock)) as pico:
        statuses = [pico.wait_for(r"HTTP/1.0 (\d+)")[1] for _ in range(6)]
        pico.wait_for("all answered")
        headroom = pico.stack_headroom()
    report(f"The irrigation controller: leaves {headroom} bytes of stack")
    assert "Traceback" not in pico.printed and headroom > 0
    assert statuses == ["303", "303", "303", "200", "303", "400"]
    assert "start by page, 1 min" in pico.printed and 'value="19:00"' in pico.printed
