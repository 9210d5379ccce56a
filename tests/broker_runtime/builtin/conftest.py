import itertools
import shutil
from types import SimpleNamespace

import pytest

from tests.broker_runtime.builtin.files.servers import seaweedfs

_folders = itertools.count()


@pytest.fixture(scope="session")
def s3_storage(require, tmp_path_factory):
    """The `storage` setting of a SeaweedFS that has the bucket "data"."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        weed = require(shutil.which("weed"), "SeaweedFS", x86_only=True)
        with seaweedfs(weed, tmp_path_factory.mktemp("s3")) as storage:
            yield storage


@pytest.fixture
def bucket(s3_storage):
    """An empty folder in that bucket."""
    import s3fs

    store, key = s3fs.S3FileSystem(**s3_storage, use_listings_cache=False), f"data/test{next(_folders)}"
    return SimpleNamespace(
        store=store,
        key=key,
        at=lambda name: {"path": f"s3://{key}/{name}", "storage": s3_storage},
        files=lambda: {found.removeprefix(f"{key}/"): store.cat_file(found) for found in store.find(key)},
    )
