"""Every public name is in docs/reference.md or docs/extending.md, as the code has it."""

import importlib
import inspect
import re

import pytest

from perdure._io.tcp import Connection
from perdure.actor.dispatcher import Source
from perdure.actor.event_stream import EventStream
from perdure.actor.scheduler import Scheduler
from perdure.persistence import MAX_SEQUENCE_NR, REFUSE_WRITES
from perdure.testkit.node import Node
from support.board_scripts import ROOT
from support.manual import page

PACKAGES = [
    ".".join(path.parent.relative_to(ROOT / "lib").parts)
    for path in sorted(ROOT.glob("lib/perdure/**/__init__.py"))
    # The names of actor are the top package's, and the other two offer none.
    if path.parent.name not in ("actor", "_io", "management")
] + ["perdure.codec", "perdure_tools.board"]
# The manual shows these, although no package exports them.
HANDED_OUT = {"perdure": [EventStream, Scheduler, Source], "perdure.testkit": [Node]}
# Exported for their names in the original design, or made only by the library.
NO_CONSTRUCTOR = """
    ActivatedKind ActorInitializationError ActorRef Broker ClusterCore ClusterExtension
    ClusterExtensionGeneric ClusterMetrics EventStream Gossiper IdentityLookup
    KindRegistry MemberList Node OutboxGap PersistenceExtension PersistentActorBase
    PidCache PubSubCore RemoteExtension Scheduler Usage Store Counter DurableDict RingLog
    Button Control Event Sensor
""".split()
# For Perdure's own packages. extending.md names the files whose docstrings have them.
INTERNAL = re.compile(
    r"""( Actor\.perdure_\w+
    | ActorRef\.(caught_up|tell_urgent)
    | ActorSystem\.(abandon|ask|has_work|next_serial|on_idle|poll_again|run_slice
        |running_actor|sources)
    | EventStream\.has_subscribers | Future\.listen | Scheduler\.(ring|wait_ms)
    | Registration(\.\w+)? | rebuild | encode_int | registered_classes | registered_version
    | Store\.(?!counter$|dict$|log$|usage$|has_actor$|retire_actor$|close$)\w+ | DurableDict\.set_defaults
    | (Counter|DurableDict|RingLog)\.(read|refresh) | RingLog\.set_limit
    | PersistenceExtension\.(add_values|has_writer|announce_write)
    | Engine\.write | \w+Client\.(converse|on_lost|send_ping)
    | IdentityLookup\.(address_of|is_local|names_offering|target_of_retry|why_unowned)
    | \w+\.(readblocks|writeblocks|ioctl)
    | RemoteExtension\.(decode|encode|join|queued_bytes|send_datagram|send_frame)
    | ClusterCore\.(?!on_topology$|log$)\w+ | MemberList\.(?!initialize_consensus$)\w+
    | (ClusterExtensionGeneric|ClusterMetrics|Gossiper|KindRegistry|PidCache|PubSubCore
        |SeedProvider)\.\w+
    | (Button|Control|Event|Sensor)\.(?!set$|fire$)\w+ | Device\.create_extension
    | MqttClient\.(free_requests|publish_once)
    | Broker\.(accept|expire) | VirtualToolbox\.continue_clock
    | ScriptedStore\.(attach|replay_batch) | SimulatedNetwork\.(inject|next_ms|advance)
    )""",
    re.X,
)


def exports(package):
    module = importlib.import_module(package)
    names = {name: getattr(module, name) for name in getattr(module, "__all__", ())}
    for name, value in list(vars(module).items()):
        home = getattr(value, "__module__", "")
        if name[0] != "_" and callable(value) and f"{home}.".startswith(f"{package}."):
            if home != "perdure._lazy":
                names[name] = value
    return names | {cls.__name__: cls for cls in HANDED_OUT.get(package, ())}


class Shown(str):
    __repr__ = str.__str__


def parameters(function, skip=0):
    shown = []
    for each in list(inspect.signature(function).parameters.values())[skip:]:
        default = each.default
        if default == MAX_SEQUENCE_NR:
            default = Shown("MAX_SEQUENCE_NR")
        elif default == REFUSE_WRITES:
            default = Shown("REFUSE_WRITES")
        elif isinstance(default, str):
            default = Shown(f'"{default}"')
        elif callable(default) and default is not each.empty:
            default = Shown(default.__name__)
        if each.name[0] != "_":
            shown.append(each.replace(annotation=each.empty, default=default))
    return str(inspect.Signature(shown))


def methods(cls, public):
    """Yields the signatures of the methods that `cls` inherits from no public class."""
    inherited = {
        name for base in cls.__mro__[1:] if base in public for name in dir(base)
    }
    for name in dir(cls):
        method = getattr(cls, name)
        ours = str(getattr(method, "__module__", "")).startswith("perdure")
        if ours and inspect.isroutine(method) and name[0] != "_":
            if name not in inherited:
                takes_self = inspect.isfunction(inspect.getattr_static(cls, name))
                yield name + parameters(method, skip=takes_self)


def signatures(package):
    public = [value for each in PACKAGES for value in exports(each).values()]
    public.append(Connection)  # What clients inherit from it is internal.
    for name, value in exports(package).items():
        if INTERNAL.fullmatch(name):
            continue
        if inspect.isclass(value):
            made = inspect.isfunction(value.__init__) and name not in NO_CONSTRUCTOR
            yield name + (parameters(value.__init__, skip=1) if made else "")
            for method in methods(value, public):
                if not INTERNAL.fullmatch(f"{name}.{method.partition('(')[0]}"):
                    yield f"{name}.{method}"
        else:
            yield name + (parameters(value) if inspect.isfunction(value) else "")


def sections():
    """The app's reference has a section for each package."""
    _, *parts = re.split(r"^## `(.*)`\n", page("reference.md"), flags=re.M)
    return dict(zip(parts[::2], parts[1::2]))


def extending_tables():
    """Each table of names in extending.md says in its header where they come from."""
    return re.findall(r"^\| From `(.*?)` .*\n((?:\|.*\n)+)", page("extending.md"), re.M)


def test_the_reference_has_a_section_for_each_package_that_links_to_its_guide():
    assert sorted(sections()) == sorted(PACKAGES)
    assert {package for package, _ in extending_tables()} <= set(PACKAGES)
    assert [p for p, text in sections().items() if ".md" not in text] == []


@pytest.mark.parametrize("package", PACKAGES)
def test_each_name_is_on_one_of_the_pages_with_the_signature_of_the_code(package):
    text = sections()[package]
    text += "".join(rows for source, rows in extending_tables() if source == package)
    described = re.findall(r"^\| (`.*?`) \| \S.* \|$", text, re.M)
    listed = re.findall(r"`([^`]+)`", " ".join(described))
    in_code = set(signatures(package))
    missing, stale = in_code - set(listed), set(listed) - in_code
    assert (sorted(missing), sorted(stale)) == ([], [])
    assert len(listed) == len(in_code) > 0
