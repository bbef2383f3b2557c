"""Runs behaviour tests where there is no pytest.

    micropython tests_device/run.py FILE_OR_FOLDER...

On a board that holds the tests: `import run; run.main(["tests_device/actor"])`.
"""

import gc
import os
import sys


def _test_files(path):
    try:
        is_folder = os.stat(path)[0] & 0x4000
    except OSError:
        is_folder = False  # loading it reports the failure
    if not is_folder:
        return [path]
    found = []
    for name in sorted(os.listdir(path)):
        child = path.rstrip("/") + "/" + name
        if name.startswith("test_") or os.stat(child)[0] & 0x4000:
            found += _test_files(child)
    return found


def _report(what, error):
    print("FAILED", what)
    sys.print_exception(error)


def _attempt(what, function):
    try:
        if function() is not None:
            raise TypeError("a test must be a plain function that returns nothing")
        return True
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # PowerCut and SystemExit are failures too
        _report(what, error)
        return False


def _run_file(path):
    """Returns True or False for each test, or one False if the file gives none."""
    folder, _, file_name = path.rpartition("/")
    module_name = file_name.rpartition(".")[0]
    tests = []

    def load():
        os.stat(path)
        module = __import__(module_name)
        for name in sorted(dir(module)):
            if name.startswith("test_") and callable(getattr(module, name)):
                tests.append((name, getattr(module, name)))
        if not tests:
            raise ValueError("the file has no tests")

    sys.path.insert(0, folder)
    try:
        if not _attempt(path, load):
            return [False]
        outcomes = []
        for name, test in tests:
            gc.collect()
            outcomes.append(_attempt(path + "::" + name, test))
        return outcomes
    finally:
        sys.path.remove(folder)
        sys.modules.pop(module_name, None)  # a board has no room to keep them all


def main(paths):
    """Runs the tests, and returns True if there were some and all passed."""
    passed = failed = 0
    for path in paths:
        for file in _test_files(path):
            outcomes = _run_file(file)
            passed += outcomes.count(True)
            failed += outcomes.count(False)
    print("%d passed, %d failed" % (passed, failed))
    return passed > 0 and failed == 0


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:]) else 1)
