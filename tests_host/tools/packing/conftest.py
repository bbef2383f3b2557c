import pytest

from perdure_tools.deploy import cache as cache_module
from perdure_tools.deploy.bundle import compiled
from perdure_tools.deploy.compiler import compiler_for
from support.packing_samples import packed_for, printed_with


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    folder = tmp_path / "cache"
    monkeypatch.setattr(cache_module.platformdirs, "user_cache_path", lambda _: folder)
    return folder


@pytest.fixture
def run(micropython32, tmp_path_factory):
    return lambda files, code: printed_with(
        micropython32, tmp_path_factory.mktemp("library"), files, code
    )


@pytest.fixture
def both_ways(run):
    """What the app prints, which must be the same whether or not the library is packed."""

    def both_ways(sources, app):
        plain = run(compiled(sources, compiler_for(6)), app)
        assert run(packed_for(sources, app), app) == plain
        return plain

    return both_ways
