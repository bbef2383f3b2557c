"""Loads an example without running its `main()`."""

_EXAMPLES = (__file__.replace("\\", "/").rpartition("/")[0] or ".") + "/../../firmware"


def load_example(name, module="main"):
    example = {"__name__": name}
    with open(_EXAMPLES + "/examples/%s/%s.py" % (name, module)) as file:
        exec(file.read(), example)
    return example
