"""The files that `make mpy` writes, on MicroPython."""

import subprocess
import textwrap

import pytest

from dev.mip_package import compile_packages, find_compiler
from support.board_scripts import ROOT


@pytest.fixture
def printed(micropython32, tmp_path):
    def printed(code):
        compile_packages(find_compiler(), tmp_path)
        command = [micropython32.path, "-c", textwrap.dedent(code)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return (done.stdout + done.stderr).strip()

    return printed


def test_every_released_name_is_there_under_its_own_name(printed):
    lines = (ROOT / "tests_host/project/released_names.txt").read_text().splitlines()
    names = [
        line.split()[:2] for line in lines if line.startswith(("perdure ", "perdure."))
    ]
    assert len(names) > 300
    code = f"""
        import perdure
        for module, name in {names}:
            found = __import__(module, None, None, ["__name__"])
            for part in name.split("."):
                found = getattr(found, part)
            if found is perdure._refuse or isinstance(found, type) and found.__name__[0] == "_":
                print(module, name)
        print("all there")
    """
    assert printed(code) == "all there"


def test_the_message_file_is_not_read_unless_something_fails(printed):
    code = """
        import builtins
        from perdure.persistence import PersistentActor, Retention
        from perdure.testkit import Fleet

        class Meter(PersistentActor):
            retention = Retention(snapshot_every=10)
            def __init__(self, identity): self.persistence_id = identity
            def receive_command(self, litres): self.persist(litres, self.reply)
            def receive_recover(self, event): pass
            def snapshot_state(self): return 0
            def receive_snapshot(self, snapshot): pass

        homes = {"meter": lambda name: name}
        fleet = Fleet(["north", "south"], 0, kinds={"meter": Meter}, homes=homes)

        def work():
            for litres in range(40):
                reply = fleet["north"].request("meter", "south", litres)
                assert fleet.wait(reply) == litres
                fleet.run_for(300)

        fleet.run_for(5000)
        work()
        opened = []
        builtins.open = lambda *what: opened.append(what)
        work()
        print(len(opened))
        try:
            Retention(0)
        except ValueError:
            print(len(opened))
    """
    assert printed(code).split() == ["0", "1"]
