"""A function of one statement takes the place of its calls only where that is the same."""

import pytest

from support.packing_samples import library, packed_for

COUNTER = """
    LOG = []
    def _note(value):
        LOG.append(value)
        return value
    class Counter:
        def __init__(self): self._count = 1
        def _bump(self):
            self._count += 1
            return self._count
"""


def test_small_private_functions_leave_no_frame_of_their_own(run):
    sources = library(head="""
            def _share(total, parts=0): return total // parts
            class Meter:
                def _set(self, value): self._value = _share(value)
                def read(self): self._set(1)
        """)
    app = "from perdure.head import Meter\nMeter().read()"
    said = run(packed_for(sources, app), app)
    assert "ZeroDivisionError" in said and said.count('File "perdure@') == 1


@pytest.mark.parametrize(
    "helper, call, printed",
    [
        # An argument is read before a call in the function changes it.
        ("def _f(c, n): return c._bump() + n", "_f(c, c._count)", "3 []"),
        # An argument that does something is worked out exactly once.
        ("def _f(n): return n + n", "_f(_note(2))", "4 [2]"),
        ("def _f(n): return 0", "_f(_note(2))", "0 [2]"),
        # The caller has a local with the name of a built-in that the function uses.
        ("def _f(n): return max(n, 5)", "_f(max)", "7 []"),
        # A function with no `return` gives None.
        ("def _f(c): c._bump()", "_f(c)", "None []"),
        # A default is made once.
        ("def _f(kept=[]): return kept", "_f() is _f()", "True []"),
        ("def _f(a, b): return a - b", "_f(b=1, a=5)", "4 []"),
        ("def _f(n): return n and _f(n - 1) + 2", "_f(3)", "6 []"),
        ("def _f(n): return n + 1", "list(map(_f, [_f(1)]))", "[3] []"),
    ],
)
def test_a_call_gives_the_same_packed(both_ways, helper, call, printed):
    answer = f"def answer():\n        c, max = Counter(), 7\n        return {call}, LOG"
    sources = library(head=f"{COUNTER}    {helper}\n    {answer}\n")
    app = "from perdure.head import answer; print(*answer())"
    assert both_ways(sources, app) == printed


def test_a_method_that_the_library_or_the_app_overrides_is_still_called(both_ways):
    sources = library(head="""
            class Base:
                def _ours(self): return "base"
                def _theirs(self): return "base"
                def both(self): return self._ours(), self._theirs()
            class Heir(Base):
                def _ours(self): return "library"
        """)
    app = """
        from perdure.head import Base, Heir
        class Own(Heir):
            def _theirs(self): return "app"
        print(*Base().both(), *Own().both())
    """
    assert both_ways(sources, app) == "base base library app"
