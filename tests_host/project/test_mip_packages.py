import json
import subprocess

import pytest

import perdure
from dev import mip_package
from support.board_scripts import ROOT

PACKAGES = sorted(mip_package.source_packages())


@pytest.mark.parametrize("name", PACKAGES)
def test_the_package_file_is_current(name):
    wanted = mip_package.source_packages()[name]
    assert (ROOT / name).read_text() == wanted, "run `make package`"


def test_the_packages_hold_each_module_once_at_the_librarys_version():
    packages = [json.loads(text) for text in mip_package.source_packages().values()]
    listed = [ROOT / source for package in packages for _, source in package["urls"]]
    assert sorted(listed) == sorted((ROOT / "lib").rglob("*.py"))
    assert {package["version"] for package in packages} == {perdure.__version__}


def test_the_compiled_packages_run_on_the_oldest_micropython(micropython32, tmp_path):
    mip_package.compile_packages(mip_package.find_compiler(), tmp_path)
    for name in PACKAGES:
        for _, source in json.loads((tmp_path / name).read_text())["urls"]:
            is_compiled = (tmp_path / source).read_bytes().startswith(b"M")
            assert is_compiled or source in (
                "perdure/messages.txt",
                "perdure/source.map",
            )
    code = "from perdure import testkit as t; print(t.Rig().events('a'), t.__file__)"
    done = subprocess.run(
        [micropython32.path, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("[] perdure/testkit/__init__.mpy\n", "")
