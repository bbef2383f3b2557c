import os

import pytest

from perdure.cluster import ClusterExtensionConfig
from support.manual import page, printed_by, samples


@pytest.mark.parametrize(
    "name, ending",
    [
        ("cluster.md", ""),
        ("fleet-simulator.md", "test_no_acknowledged_litre_is_lost()"),
    ],
)
def test_the_samples_run(interpreter, name, ending, tmp_path):
    code = "\n".join([*samples(name), ending, "print('done')"])
    # A port of this process's own, in case the manual's is taken.
    code = code.replace("4001", str(20_000 + os.getpid() % 10_000))
    assert printed_by(interpreter, code, tmp_path) == "done\n"


def test_every_setting_is_in_the_manual():
    settings = [name for name in vars(ClusterExtensionConfig) if name[0] != "_"]
    assert len(settings) > 10
    assert [name for name in settings if f"`{name}`" not in page("cluster.md")] == []
