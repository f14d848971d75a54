import os
from pathlib import Path

import pytest
from hypothesis import settings

SHARED = Path(os.environ.get("CUTLINE_TEST_DATA", Path(__file__).parents[2] / "shared"))

settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data: real images, annotation samples and golden values."""
    if not (SHARED / "data").is_dir():
        if os.environ.get("CUTLINE_REQUIRE_TEST_DATA"):
            pytest.fail(f"the outside test data is required, but {SHARED} does not hold it")
        pytest.skip("needs the outside test data; set CUTLINE_TEST_DATA to its folder")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Tests start from an empty cache and leave the user's alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUTLINE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
