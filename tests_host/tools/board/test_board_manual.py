import re

from board_scripts import ROOT


def test_the_manuals_test_passes_as_printed(tmp_path, monkeypatch):
    page = (ROOT / "docs/virtual-board.md").read_text()
    example = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], example)
    monkeypatch.chdir(ROOT)
    example["test_a_litre_outlives_a_torn_write"](tmp_path)
