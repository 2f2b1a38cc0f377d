import os
import shutil

import hypothesis
import pytest

import npga
from npga.store.versions import Store
from tests import samples
from tests.processes import serving
from tests.recipes import CONV, DENSE, fitted

# With no hub and no copy of its models, `auto` races only what it trains from scratch.
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_CACHE=os.devnull)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("NPGA_")]:
            patch.delenv(name)
        patch.setenv("NPGA_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """shapes (the default; versions 1 and 2), stereo and rows. Do not change it."""
    store = Store(tmp_path_factory.mktemp("store"))
    for seed in (0, 1):
        store.publish("shapes", fitted(samples.picture_set(), CONV, seed=seed).files)
    stereo = DENSE | {"normalisation": "image", "size": 10}
    store.publish("stereo", fitted(samples.picture_set(views=2), stereo).files)
    store.publish("rows", fitted(samples.row_set(), DENSE).files)
    return store


@pytest.fixture
def own_store(store, tmp_path):
    return Store(shutil.copytree(store.root, tmp_path / "models"))


@pytest.fixture(scope="session")
def server(store):
    with serving(store.root) as server:
        yield server


@pytest.fixture(scope="session")
def shapes(store):
    return npga.load("shapes", models=store.root, device="cpu")


@pytest.fixture(scope="session")
def images():
    return samples.pictures(12, seed=9)[0]
