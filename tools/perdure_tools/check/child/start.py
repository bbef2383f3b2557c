"""The script that the child runs. Its argument is the folder of the `perdure` package."""

import os
import sys
import types


def main() -> None:
    # Not by an import, since the `__init__` of check/ would load the laptop's tools.
    folder = os.path.dirname(os.path.abspath(__file__))
    for name in "perdure_tools.check", "perdure_tools":
        folder = os.path.dirname(folder)
        package = sys.modules[name] = types.ModuleType(name)
        package.__path__ = [folder]
    # Only for this import: a board has none of the packages that lie beside it.
    sys.path.insert(0, os.path.dirname(sys.argv[1]))
    import perdure  # noqa: F401

    del sys.path[0]
    from perdure_tools.check.child.session import Session

    Session(os.getcwd()).run()


if __name__ == "__main__":
    main()
