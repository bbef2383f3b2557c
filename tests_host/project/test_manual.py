"""The manual's samples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys

import pytest

from board_scripts import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    found = re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)
    assert found
    return "\n".join(found)


@pytest.mark.parametrize(
    "page", ["actors", "futures", "persistence", "events", "read-side", "flash"]
)
def test_a_pages_samples_run_one_after_another(interpreter, page, tmp_path):
    (tmp_path / "sample.py").write_text(samples(f"docs/{page}.md"))
    library = str(ROOT / "lib")
    done = subprocess.run(
        [interpreter.path, tmp_path / "sample.py"],
        env={**os.environ, "PYTHONPATH": library, "MICROPYPATH": ".frozen:" + library},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_the_sample_tests_pass(tmp_path):
    (tmp_path / "test_sample.py").write_text(samples("docs/testing.md"))
    command = [sys.executable, "-m", "pytest", "-q"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "4 passed" in done.stdout and done.returncode == 0


def test_the_readme_shows_the_example_that_is_tested():
    example = ROOT / "firmware/examples/first_meter/main.py"
    assert samples("README.md") == example.read_text(encoding="utf-8")


def anchors(page):
    text = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)
    headings = re.findall(r"^#+ (.*)", text, re.M)
    return {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    broken, listed = [], set()
    for page in PAGES:
        text = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / path).resolve() if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
            elif page == PAGES[0]:
                listed.add(target)
    assert broken == []
    assert set(PAGES[1:]) <= listed
