"""The manual's samples of clusters, remoting and their simulators run."""

import re

from dev.loopback import free_ports
from perdure.cluster import ClusterExtensionConfig
from support.manual import page, printed_by, samples, write_meter


def test_the_cluster_and_remoting_samples_run(interpreter, tmp_path):
    ports = free_ports(3)
    code = "\n".join([*samples("cluster.md"), "print('done')"])
    code = re.sub("400([123])", lambda found: str(ports[int(found[1]) - 1]), code)
    assert printed_by(interpreter, code, tmp_path) == "done\n"


def test_the_simulator_samples_pass(interpreter, tmp_path):
    write_meter(tmp_path)
    code = "\n".join(samples("testing.md", section="The fleet simulator"))
    code += "test_no_acknowledged_litre_is_lost()\n"
    code += "test_a_message_outlasts_a_cut_link()\n"
    printed = printed_by(interpreter, code + "print('done')", tmp_path)
    assert re.sub(r"recovered \d+\n|\d+ litres\n", "", printed) == "done\n"


def test_every_cluster_setting_is_in_the_manual():
    settings = [name for name in vars(ClusterExtensionConfig) if name[0] != "_"]
    assert len(settings) > 10
    assert [name for name in settings if f"`{name}`" not in page("cluster.md")] == []
