import pytest
from gpu_tools import saved, tiny_grit, tiny_vit


@pytest.fixture(scope="session")
def grit_folder(tmp_path_factory):
    return saved(tiny_grit(), tmp_path_factory.mktemp("tiny_grit"))


@pytest.fixture(scope="session")
def vit_folder(tmp_path_factory):
    return saved(tiny_vit(), tmp_path_factory.mktemp("tiny_vit"))
