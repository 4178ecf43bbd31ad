import atexit
import os
import shutil
import tempfile
import uuid
import warnings
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from helpers import stand_ins, stores
from helpers.s3_server import CREDENTIALS, moto
from hypothesis import settings

from forte_ray import Note

# Before anything reads them: tests talk to loopback and nothing else.
for name in [
    name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_")) or name == "RAY_ADDRESS"
]:
    del os.environ[name]
os.environ.update(CREDENTIALS, HF_HUB_OFFLINE="1", AWS_ENDPOINT_URL="http://127.0.0.1:9")

os.environ["XDG_CONFIG_HOME"] = tempfile.mkdtemp()  # where `embed` keeps its key
atexit.register(shutil.rmtree, os.environ["XDG_CONFIG_HOME"], ignore_errors=True)

os.environ.update(stores.quiet_environment(os.environ["XDG_CONFIG_HOME"]))

stand_ins.install()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


_LONGEST = (
    "test_jobs",
    "test_own_cluster",
    "test_serving",
    "test_pretended_gpu",
    "test_kills",
    "test_small_cluster",
    "test_scaling_up",
)
_shared_cluster, _on_shared_cluster = ExitStack(), set()


def pytest_collection_modifyitems(items):
    """Tests on the shared cluster follow each other, so that it is started once in each process.

    The longest files come next, so that no process is left with one at the end.
    """
    _on_shared_cluster.update(item.module for item in items if "cluster" in item.fixturenames)
    items.sort(key=lambda item: (item.module not in _on_shared_cluster, item.path.stem not in _LONGEST))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    if item.module not in _on_shared_cluster:
        _shared_cluster.close()
    with _only_expected_warnings(item):
        return (yield)


# Whether these come up depends on the machine and on its load.
_UNPREDICTABLE = {"models_precision", "retrying", "waiting"}


@contextmanager
def _only_expected_warnings(item):
    """Fail on a warning that neither `pytest.warns` has caught nor the mark `may_warn` names."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", Note)
        yield
    expected = _UNPREDICTABLE.union(*(mark.args for mark in item.iter_markers("may_warn")))
    notes = [warning.message for warning in caught if warning.category is Note]
    if unexpected := [f"{note.code}: {note}" for note in notes if note.code not in expected]:
        pytest.fail("Unexpected warnings:\n" + "\n".join(dict.fromkeys(unexpected)), pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    with _only_expected_warnings(item):
        return (yield)


def pytest_sessionfinish():
    _shared_cluster.close()


@pytest.fixture(scope="module")
def cluster():
    """A real one, told that it has 4 CPUs so that two pools fit. It ends at the first module that has no use for it."""
    import ray

    from forte_ray.engine.cluster.embedded import embedded_cluster

    if not ray.is_initialized():
        _shared_cluster.enter_context(embedded_cluster(False, num_cpus=4, num_gpus=0, log_to_driver=False))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("FORTE_RAY_DATA"):
        pytest.skip("FORTE_RAY_DATA doesn't name the folder of real images and embeddings")
    return Path(os.environ["FORTE_RAY_DATA"])


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    """A function from an architecture's name to the folder of a small random checkpoint."""
    from helpers.tiny_checkpoints import save_checkpoint

    root = tmp_path_factory.mktemp("checkpoints")

    def folder(name):
        if not (root / name).exists():
            save_checkpoint(name, root / name)
        return str(root / name)

    return folder


@pytest.fixture(scope="session")
def s3_endpoint():
    with moto() as endpoint:
        yield endpoint


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    """The address of an empty bucket. Only this process is told the endpoint."""
    import boto3

    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    name = f"test-{uuid.uuid4().hex}"
    boto3.client("s3", endpoint_url=s3_endpoint, region_name="us-east-1").create_bucket(Bucket=name)
    return f"s3://{name}"


@pytest.fixture(scope="session")
def google():
    with stores.google() as server:
        yield server


@pytest.fixture
def gs(google, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", google.url)
    google.buckets[name := f"test-{uuid.uuid4().hex}"] = {}
    return f"gs://{name}"


@pytest.fixture(scope="session")
def azurite():
    with stores.azurite() as endpoint:
        yield endpoint


@pytest.fixture
def az(azurite, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", f"{azurite}/testing")
    return stores.new_container(azurite)


@pytest.fixture(params=["local", "bucket", "gs", "az"])
def root(request, tmp_path):
    """An empty place in each kind of storage."""
    return str(tmp_path) if request.param == "local" else request.getfixturevalue(request.param)
