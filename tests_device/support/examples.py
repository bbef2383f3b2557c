"""Loads an example without running its `main()`."""

_EXAMPLES = (__file__.replace("\\", "/").rpartition("/")[0] or ".") + "/../../firmware"


def load_example(name):
    example = {"__name__": name}
    with open(_EXAMPLES + "/examples/%s/main.py" % name) as file:
        exec(file.read(), example)
    return example
