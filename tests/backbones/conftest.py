from functools import cache

import pytest

from tests.tiny import FAMILIES, save_skeleton, save_tiny


@pytest.fixture(scope="session")
def saved_checkpoints(tmp_path_factory):
    @cache
    def save(name, assets):
        folder = tmp_path_factory.mktemp(name)
        return save_skeleton(assets, name, folder) if assets else save_tiny(name, folder)

    return save


@pytest.fixture
def checkpoint(request, saved_checkpoints):
    """The shared folder of a tiny family or a skeleton. Asking for a skeleton skips without the assets."""
    return lambda name: saved_checkpoints(
        name, None if name in FAMILIES else request.getfixturevalue("assets")
    )
