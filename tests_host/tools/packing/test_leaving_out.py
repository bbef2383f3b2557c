"""What an app cannot reach is not sent, and says so if it is reached all the same."""

import ast
from dataclasses import replace

import pytest

from perdure_tools.deploy.layers import all_sources
from perdure_tools.packing.library import Library
from perdure_tools.packing.offers import find_offers
from perdure_tools.packing.persistence import switch_persistence
from perdure_tools.packing.shaking import shake
from perdure_tools.packing.usage import usage_of
from support.packing_samples import LEFT_OUT, library, packed_for

SHAPES = library(
    "shapes Actor Kill Failure",
    shapes="""
        class Kill: pass
        class Failure(Exception): pass
        class Actor:
            retention = None
            _stashed = None
            def stash(self): self._stashed = b"<stash>"
            def unused(self): return b"<unused>"
            def receive(self, message):
                if isinstance(message, Kill):
                    return b"<kill>"
                if self.retention is not None:
                    return b"<retention>"
                stashed = self._stashed
                if stashed:
                    return stashed + b"<unstash>"
                try:
                    return message()
                except Failure:
                    return b"<failure>"
            def steps(self):
                if self._stashed:
                    yield b"<step>"
    """,
)
MARKS = "stash unused kill retention unstash failure step".split()
PLAIN = (
    "from perdure import Actor\na = Actor()\nprint(a.receive(int), list(a.steps()))\n"
)


def marks_in(files):
    return {m for m in MARKS if any(f"<{m}>".encode() in d for d in files.values())}


@pytest.mark.parametrize(
    "more, marks, printed",
    [
        ("", "", ""),
        ("import perdure; print(a.receive(perdure.Kill()))", "kill", "b'<kill>'"),
        ("a.retention = 1; print(a.receive(int))", "retention", "b'<retention>'"),
        (
            "setattr(a, 'ret' + 'ention', 1); print(a.receive(int))",
            "retention",
            "b'<retention>'",
        ),
        (
            "a.stash(); print(a.receive(int))",
            "stash unstash step",
            "b'<stash><unstash>'",
        ),
        (
            "from perdure import Failure\ndef f(): raise Failure\nprint(a.receive(f))",
            "failure",
            "b'<failure>'",
        ),
    ],
)
def test_only_the_methods_and_branches_that_the_app_can_reach_are_sent(
    both_ways, more, marks, printed
):
    assert both_ways(SHAPES, PLAIN + more) == f"0 []\n{printed}".strip()
    assert marks_in(packed_for(SHAPES, PLAIN + more)) == set(marks.split())


@pytest.mark.parametrize(
    "typed, what",
    [
        ("a.stash()", "this method of Actor"),
        ("from perdure import Kill", "perdure.Kill"),
        ("a.retention = 1; a.receive(int)", "retention"),
    ],
)
def test_a_part_of_the_manual_that_was_left_out_names_the_cause(run, typed, what):
    said = run(packed_for(SHAPES, PLAIN), PLAIN + typed)
    assert said.splitlines()[-1].startswith(f"ImportError: {what} {LEFT_OUT}")


def test_a_name_that_the_library_never_had_is_an_attribute_error(run):
    said = run(packed_for(SHAPES, PLAIN), "import perdure; perdure.Actro")
    assert said.endswith("AttributeError: module 'perdure' has no attribute 'Actro'")


def test_a_package_that_the_app_does_not_use_names_the_cause(run):
    sources = SHAPES | {"perdure/mqtt/__init__.py": b"class Client: pass"}
    for typed in "import perdure.mqtt", "from perdure import mqtt":
        assert f"perdure.mqtt {LEFT_OUT}" in run(packed_for(sources, PLAIN), typed)


def test_a_star_import_of_the_app_gives_every_name_and_any_other_fails(both_ways, run):
    app = "from perdure.shapes import *\nprint(Kill.__name__, Failure.__name__)"
    assert both_ways(SHAPES, app) == "Kill Failure"
    lazy = app.replace(".shapes", "")
    assert run(packed_for(SHAPES, lazy), lazy) == "Kill Failure"
    said = run(packed_for(SHAPES, PLAIN), "from perdure import *")
    assert "TypeError" in said and "import * is not possible here" in said


BOOTING = library(
    "start boot",
    start=f"""
        class Settings:
            mqtt = journal_kib = None
        class System:
            def __init__(self, size):
                self.sizes = [size + each for each in ({'size, ' * 1000})][:1]
            def grow(self): return _always()
        def _always(): return "grown"
        def _first(size): return sum(({'size, ' * 1000}))
        def boot(**given):
            settings = Settings()
            for name in given: setattr(settings, name, given[name])
            if settings.journal_kib:
                print(settings.journal_kib)
            if settings.mqtt:
                from perdure.bridge import connect
                connect()
            return System(_first(1))
    """,
    bridge="def connect(): print(b'<bridge>')",
)


def test_a_feature_that_the_settings_lack_is_not_sent_and_names_the_setting(run):
    app = "import perdure\nperdure.boot(**{'journal_kib': 64, 'mqtt': True})"
    assert run(packed_for(BOOTING, app), app) == "64\nb'<bridge>'"
    files = packed_for(BOOTING, app, absent_settings=frozenset(["mqtt", "journal_kib"]))
    assert not any(b"<bridge>" in data for data in files.values())
    said = run(files, app)
    assert said.startswith("64\n") and f'ImportError: "mqtt" {LEFT_OUT}' in said


def test_the_code_that_only_boot_runs_leaves_the_heap_and_comes_back_for_another(run):
    app = """
        import gc, sys, perdure
        for _ in range(2):
            system = perdure.boot()
            loaded = [sys.modules[name].__file__ for name in sys.modules if "._" in name]
            print(system.sizes, system.grow(), sum(len(open(f, "rb").read()) for f in loaded))
    """
    files = packed_for(BOOTING, app, absent_settings=frozenset(["mqtt"]))
    first, second = run(files, app).splitlines()
    assert first == second and first.startswith("[2000] grown ")
    assert (
        int(first.split()[-1])
        < 1000
        < 2000
        < max(len(files[n]) for n in files if "s.mpy" in n)
    )


@pytest.mark.parametrize(
    "name",
    [
        "call + '_async'",
        "'%s_async' % call",
        "f'{call}_async'",
        "'x defer_async'.split()[1]",
    ],
)
def test_a_method_whose_name_the_app_puts_together_is_sent(both_ways, name):
    sources = library("one Actor", one="class Actor:\n def defer_async(self): return 7")
    app = (
        f"from perdure import Actor\ncall = 'defer'\nprint(getattr(Actor(), {name})())"
    )
    assert both_ways(sources, app) == "7"


def test_an_app_that_takes_names_from_messages_gets_its_classes_methods(both_ways):
    one = "class Base:\n def stash(self): return 7\nclass Actor(Base): pass"
    app = "from perdure import Actor\nname = b'stash'.decode()\nprint(getattr(Actor(), name)())"
    assert both_ways(library("one Actor", one=one), app) == "7"


def test_help_on_a_package_is_short_and_dir_says_why_it_is_refused(run):
    said = run(packed_for(SHAPES, PLAIN), "import perdure; help(perdure); dir(perdure)")
    assert len(said) < 4000 and "TypeError: dir() would load all of" in said


def test_a_function_that_boot_hands_on_does_not_keep_boot_s_code_in_the_heap(run):
    sources = library(
        "start boot",
        start=f"""
            kept = []
            def _status(): return "well"
            def _keep(function):
                kept.clear()
                kept.append(function)
            def _first(size):
                status = _status if size else None
                _keep(status)
                return sum(({'size, ' * 8000}))
            def boot():
                _first(1)
                return kept
        """,
    )
    app = """
        import gc, perdure
        gc.collect()
        before = gc.mem_alloc()
        (status,) = perdure.boot()
        gc.collect()
        print(status(), gc.mem_alloc() - before < 6000)
    """
    assert run(packed_for(sources, app), app) == "well True"


STORES = library(
    "stores Store make",
    stores="""
        class Store:
            def read(self): return b"<base read>"
            def size(self): return b"<base size>"
            def close(self): return b"<base close>"
        class Flash(Store):
            def read(self): return b"read"
            def close(self): return super().close()
        def make(): return Flash()
    """,
)


def test_a_method_that_every_instance_overrides_is_not_sent(both_ways):
    app = "import perdure\ns = perdure.make()\nprint(s.read(), s.size(), s.close())\n"
    assert both_ways(STORES, app) == "b'read' b'<base size>' b'<base close>'"
    assert not any(b"<base read>" in data for data in packed_for(STORES, app).values())
    app += "print(perdure.Store().read())"
    assert both_ways(STORES, app).endswith("b'<base read>'")


def test_an_attribute_that_is_only_copied_switches_no_branch_on(both_ways):
    sources = library(
        "jobs Job",
        jobs="""
            class Job:
                _claim = ""
                def claim(self): self._claim = "mine"
                def follow(self, other):
                    self._claim = other._claim
                    if self._claim:
                        return b"<claimed>"
        """,
    )
    app = "from perdure import Job\na = Job()\nprint(Job().follow(a))\n"
    assert both_ways(sources, app) == "None"
    assert not any(b"<claimed>" in data for data in packed_for(sources, app).values())
    app += "a.claim()\nprint(Job().follow(a))"
    assert both_ways(sources, app) == "None\nb'<claimed>'"


def test_a_method_with_a_common_name_is_sent_only_for_its_own_callers():
    def has_ring_log(app):
        library, usage = Library(all_sources()), usage_of([ast.parse(app)])
        usage = replace(usage, absent_settings=frozenset({"cluster", "mqtt", "nats"}))
        offers = find_offers(library, usage)
        switch_persistence(library, usage, offers)
        units = shake(library, usage, offers).units
        return any("perdure.store.ring:RingLog" in unit.defines() for unit in units)

    app = "import perdure\nvalues = perdure.open_store()\nvalues.counter('a').add(1)\n"
    assert not has_ring_log(app)
    assert has_ring_log(app + "values.log('b')")
    assert has_ring_log(app + "getattr(values, kind)('b')")
