"""Cuts the power in every flash operation of a deploy, in every way."""

import itertools

import pytest

from perdure.testkit.nor_flash import TEARS
from support.deploy_samples import cut_during_upgrade


@pytest.mark.parametrize("tear", TEARS)
def test_every_cut_of_a_deploy_leaves_the_old_app_or_the_new(
    tear, micropython32, tmp_path
):
    versions = []
    for operation in itertools.count(1):
        version = cut_during_upgrade(tmp_path, micropython32, operation, tear, True)
        if version is None:
            break
        versions.append(version)
    assert versions == sorted(versions, reverse=True)
    assert set(versions) == {"old", "new"}
