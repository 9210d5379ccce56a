"""An upload whose sender dies leaves the object as it was."""

import pytest

from broker_runtime.api.plugin import Context
from broker_runtime.builtin.net.stores import StoreSettings
from broker_runtime.builtin.state.objects import Objects
from broker_runtime.builtin.writing.bucket import BucketArea
from broker_runtime.errors import RunError
from tests.broker_runtime.builtin.files.servers import relay
from tests.support import free_port


def as_state(folder, storage, data):
    Objects(folder, storage, Context("test"), first_patience=0).put("records", data)


def as_journal(folder, storage, data):
    BucketArea(f"{folder}/out", StoreSettings(storage=storage), Context("test")).store("journal", data)


@pytest.mark.parametrize("write", [as_state, as_journal])
def test_an_upload_that_is_cut_off_after_its_head_changes_nothing(bucket, s3_storage, write):
    write(folder := f"s3://{bucket.key}", s3_storage, b"old")
    port, once = free_port(), {"retries": {"max_attempts": 0}}
    storage = s3_storage | {"endpoint_url": f"http://127.0.0.1:{port}", "config_kwargs": once}
    real_port = int(s3_storage["endpoint_url"].rpartition(":")[2])
    with relay(port, to=real_port, cuts_uploads=True), pytest.raises(RunError):
        write(folder, storage, b"new")
    assert list(bucket.files().values()) == [b"old"]
