import ast
import re
import subprocess
import textwrap

import pytest

from dev.mip_package import compile_packages, find_compiler
from perdure_tools.deploy.layers import all_sources
from perdure_tools.packing import pack
from support.board_scripts import ROOT


@pytest.fixture(scope="module")
def packed():
    return pack(all_sources())


@pytest.fixture
def printed(micropython32, tmp_path):
    def printed(code):
        compile_packages(find_compiler(), tmp_path)
        command = [micropython32.path, "-c", textwrap.dedent(code)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return (done.stdout + done.stderr).strip()

    return printed


def test_the_manual_and_the_examples_use_no_attribute_that_is_respelled(packed):
    used = set()
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for code in re.findall(r"`+([^`]+)`+", path.read_text("utf-8")):
            if not code.startswith("/"):  # A path.
                used.update(re.findall(r"(?<!self)\.(\w+)", code))
    for path in ROOT.glob("firmware/examples/**/*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
                used.add(node.attr)
    assert "run_forever" in used and not used & set(packed.renamed)


def test_every_module_loads_and_every_public_name_is_there(packed, printed):
    modules = {name: list(m.exports) for name, m in packed.library.modules.items()}
    assert "ActorSystem" in modules["perdure"]
    del modules["perdure.device.reset_timer"]
    code = f"""
        for module, names in sorted({modules}.items()):
            found = __import__(module, None, None, ["__name__"])
            for name in names:
                value = getattr(found, name)
                if isinstance(value, type) and value.__name__.startswith("_"):
                    print(module, name)
        print("all there")
    """
    assert printed(code) == "all there"


def test_work_that_goes_well_reads_no_messages(printed):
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
