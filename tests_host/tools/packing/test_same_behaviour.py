"""Small libraries give the same answers packed as they do from source."""

import pytest

from perdure_tools.errors import CommandError
from perdure_tools.packing.vocabulary import FREE_NAMES
from support.packing_samples import library, packed_for


def test_joined_modules_keep_their_own_globals_and_the_builtins(both_ways):
    sources = library(
        head="""
            from perdure import one, two
            from perdure.two import name as other
            def name(): return "head"
            def answer(): return name(), one.name(), other(), one.max(), two.most()
        """,
        one="def name(): return 'one'\ndef max(): return 'mine'",
        two="def name(): return 'two'\ndef most(): return max(1, 2)",
    )
    app = "from perdure.head import answer; print(*answer())"
    assert both_ways(sources, app) == "head one two mine 2"


def test_classes_of_one_name_keep_it_although_a_local_or_a_builtin_has_it_too(
    both_ways,
):
    sources = library(
        head="""
            from perdure import one, two
            def make(Thing): return one.Thing(), two.Thing(), two.OSError(), Thing, OSError
        """,
        one="class Thing: size = 1",
        two="class Thing: size = 2\nclass OSError: size = 3",
    )
    app = """
        from perdure.head import make
        *made, given, built_in = make(4)
        print([(type(each).__name__, each.size) for each in made], given, built_in is OSError)
    """
    assert (
        both_ways(sources, app) == "[('Thing', 1), ('Thing', 2), ('OSError', 3)] 4 True"
    )


def test_a_constant_is_inlined_only_where_it_is_meant_and_never_changes(both_ways):
    sources = library(
        head="""
            from perdure.limits import FIXED, DOUBLE
            COUNT = 0
            class Holder:
                FIXED = FIXED + 1
                LATER = FIXED
                def read(self): return FIXED, [FIXED for FIXED in (9,)]
            def bump(DOUBLE=DOUBLE):
                global COUNT
                COUNT += DOUBLE
                return COUNT
        """,
        limits="FIXED = -2\nDOUBLE = FIXED ** 2",
    )
    app = """
        from perdure import head
        from perdure.head import Holder, bump
        from perdure.limits import DOUBLE
        print(Holder.LATER, Holder().read(), bump(), head.COUNT, bump(1), head.COUNT, DOUBLE)
    """
    assert both_ways(sources, app) == "-1 (-2, [9]) 4 4 5 5 4"


def test_the_library_sees_a_constant_or_a_module_that_the_app_replaces(both_ways):
    sources = library(
        head="from perdure.limits import report\ndef answer(): return report()",
        limits="import time\nLIMIT = 2\ndef report(): return LIMIT, time.__name__ + other('')\ndef other(time): return time",
    )
    app = """
        import gc, perdure.limits
        from perdure.head import answer
        before = answer()
        perdure.limits.LIMIT, perdure.limits.time = 3, gc
        print(before, answer())
    """
    assert both_ways(sources, app) == "(2, 'time') (3, 'gc')"


def test_a_feature_loads_when_it_is_switched_on_and_shares_variables(both_ways):
    sources = library(
        head="""
            uses = 0
            def switch_on():
                from perdure.feature import use
                return use(), uses
        """,
        feature="""
            import errno, termios
            import perdure.head as head
            print("loaded")
            def use():
                head.uses += 1
                return termios.__name__
        """,
    )
    app = "from perdure.head import switch_on; print('first'); print(switch_on(), switch_on())"
    assert both_ways(sources, app) == "first\nloaded\n('termios', 1) ('termios', 2)"


def test_attributes_share_a_short_name_only_if_never_on_one_object(both_ways, run):
    sources = library(
        "head Left Right mark plain",
        head="""
            class Base:
                inherited_one = 1
            class Left(Base):
                left_one = 2
                def left(self): return self.inherited_one, self.left_one
            class Right:
                right_one = 3
                def right(self): return self.right_one, getattr(self, "_spelt")
                _spelt = 4
            def mark(anything):
                anything._mark = 5
                return anything._mark
            class Plain:
                def __init__(self): self.plain_one = 6
            def plain(): return Plain()
        """,
    )
    app = """
        from perdure import Left, Right, mark, plain
        class Both(Left, Right):
            acosh = asinh = "the app's"
        both = Both()
        print(mark(both), both.left(), both.right(), both.acosh)
    """
    assert both_ways(sources, app) == "5 (1, 2) (3, 4) the app's"
    app += "    print(*[n for n in dir(both) + dir(plain()) if n[:2] != '__'])"
    names = run(packed_for(sources, app), app).splitlines()[1].split()
    assert {name for name in names if name not in FREE_NAMES} == {
        "left",
        "right",
        "_spelt",
    }
    assert len(set(names)) == len(names) - 1


def test_names_that_code_spells_out_or_puts_together_are_kept(both_ways):
    sources = library(head="""
            from collections import namedtuple
            Pair = namedtuple("Pair", ("first_one", "second_one"))
            class Thing:
                def __init__(self, **fields):
                    for name in fields: setattr(self, name, fields[name])
                def on_knock(self): return self.given_one
                def listed_one(self): return Pair(1, second_one=2).first_one
            def answer(what):
                thing = Thing(given_one=7)
                listed = [getattr(thing, name)() for name in "listed_one ".split()]
                return getattr(thing, "on_" + what)(), listed
        """)
    app = "from perdure.head import answer; print(answer('kn' + 'ock'))"
    assert both_ways(sources, app) == "(7, [1])"


def test_a_swap_still_allocates_nothing_and_an_assertion_still_fails(both_ways):
    sources = library(
        head="def swap(a, b):\n a, b = b, a\n assert a > b, 'order'\n return a"
    )
    app = """
        import micropython
        from perdure.head import swap
        larger = None
        micropython.heap_lock()
        larger = swap(1, 2)
        micropython.heap_unlock()
        try:
            swap(2, 1)
        except AssertionError as error:
            print(larger, error)
    """
    assert both_ways(sources, app) == "2 order"


def test_an_empty_method_still_differs_from_the_one_that_it_overrides(both_ways):
    sources = library(head="""
            class Base:
                def one(self): pass
                def two(self): pass
                def three(self): pass
            class Heir(Base):
                def one(self): pass
            def answer(): return [getattr(Heir, n) is getattr(Base, n) for n in ("one", "two", "three")]
        """)
    app = "from perdure.head import answer; print(answer())"
    assert both_ways(sources, app) == "[False, True, True]"


@pytest.mark.parametrize(
    "line, reason",
    [
        ("return getattr(one, name)", "uses the module perdure.one as a value"),
        (
            "return __import__('perdure.' + name)",
            "names a module of the library by a string",
        ),
        ("return load('perdure', name, ())", "imports by a string"),
        ("return globals()[name]", "uses globals"),
        ("return one.missing", "there is no perdure.one.missing"),
    ],
)
def test_source_that_the_packer_cannot_follow_is_refused_with_its_line(line, reason):
    head = (
        f"from perdure import one\nfrom perdure._lazy import load\ndef f(name): {line}"
    )
    with pytest.raises(CommandError, match=f"perdure/head.py, line 3, .*{reason}"):
        packed_for(library(head=head, one=""), "from perdure.head import f")


def test_the_free_names_add_nothing_to_the_table_of_names(run):
    code = f"""
        import micropython
        micropython.qstr_info()
        for name in "{' '.join(FREE_NAMES)}".split():
            hasattr(0, name)
        micropython.qstr_info()
    """
    before, after = run({}, code).splitlines()
    assert before == after


def test_the_whole_library_has_no_attribute_that_an_unseen_app_may_have_too(run):
    head = "class Actor:\n hidden_one = 1\n def stop(self): return self.hidden_one"
    files = packed_for(library("head Actor", head=head), "", whole=True)
    app = f"""
        from perdure import Actor
        actor = Actor()
        for name in {FREE_NAMES}: setattr(actor, name, 2)
        print(actor.stop(), hasattr(actor, "hidden_one"))
    """
    assert run(files, app) == "1 False"


def test_a_function_whose_name_the_library_reads_keeps_it(both_ways):
    sources = library(head="""
            def first_rule(): return 1 + len([])
            RULES = [first_rule]
            class Timer:
                def _ring(self): return self.size
            def answer():
                return RULES[0].__name__, getattr(Timer._ring, "__name__") == "_ring"
        """)
    app = "from perdure.head import answer; print(*answer())"
    assert both_ways(sources, app) == "first_rule True"
