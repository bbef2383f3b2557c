import sys

PACKAGES = {
    "perdure": "Terminated",
    "perdure.persistence": "Outbox",
    "perdure.flash": "JournalNearlyFull",
    "perdure.remote": "UdpTransport",
    "perdure.cluster": "ClusterExtension",
    "perdure.nats": "NatsJournal",
    "perdure.mqtt": "MqttClient",
    "perdure.device": "InterruptCounter",
    "perdure.testkit": "Rig",
}


def test_a_star_import_gives_the_names_or_says_that_it_cannot():
    for package, name in PACKAGES.items():
        names = {}
        try:
            exec("from %s import *" % package, names)
        except TypeError as error:
            assert sys.implementation.name == "micropython"
            assert "import * is not possible here: name what you need" in str(error)
        else:
            assert name in names, package
