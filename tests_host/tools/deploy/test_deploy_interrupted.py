"""However a deploy ends, the board boots the old app or the new one."""

import itertools

import pytest

from perdure.testkit.nor_flash import TEARS
from perdure_tools.link.board_link import BoardLink
from support.board_scripts import power_cycle
from support.deploy_samples import (
    assert_upgraded,
    cut_during_upgrade,
    upgrade,
    version_booted,
)


def test_a_power_cut_leaves_the_old_app_or_the_new(micropython32, tmp_path):
    """`make soak` cuts every operation in every way; this takes every seventh."""
    versions = []
    for operation, tear in zip(itertools.count(1, 7), itertools.cycle(TEARS)):
        again = operation % 3 == 0
        version = cut_during_upgrade(tmp_path, micropython32, operation, tear, again)
        if version is None:
            break
        versions.append(version)
    assert versions == sorted(versions, reverse=True)
    assert versions.count("old") > 1 and versions.count("new") > 1


def test_the_check_catches_a_deploy_that_is_not_atomic(
    micropython32, tmp_path, monkeypatch
):
    # Without its script in boot.py, nothing finishes the moves.
    monkeypatch.setattr(BoardLink, "rename", lambda *_: None)
    with pytest.raises(AssertionError, match="a mixture"):
        for operation in range(43, 1000, 7):
            if not cut_during_upgrade(tmp_path, micropython32, operation, "random", 0):
                break


@pytest.mark.parametrize(
    "step, version", [("write_file", "old"), ("rename", "new")], ids=["early", "late"]
)
def test_ctrl_c_restarts_the_board_with_a_whole_app(
    step, version, micropython32, tmp_path
):
    original = getattr(BoardLink, step)

    def then_ctrl_c(*arguments):
        original(*arguments)
        raise KeyboardInterrupt

    with upgrade(tmp_path, micropython32) as (board, deploy):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(BoardLink, step, then_ctrl_c)
            assert deploy() == 130
        assert version_booted(board) == version
        assert deploy() == 0
        power_cycle(board)
        assert version_booted(board) == "new"
        assert_upgraded(board)
