"""Never runs. mypy checks it, to show that a user's type checker sees through `import sky`."""

from __future__ import annotations

from typing_extensions import assert_type

import sky
from sky.client import sdk_async
from sky.jobs.state import ManagedJobStatus
from sky.server.common import RequestId


async def main(task: sky.Task) -> None:
    job_id, handle = sky.stream_and_get(sky.launch(task.set_resources(sky.Resources(sky.clouds.AWS()))))
    assert_type(job_id, "int | None")
    assert_type(handle, "sky.backends.ResourceHandle | None")
    assert_type(sky.down("dev"), RequestId[None])
    assert_type(sky.core.status()[0].status, sky.ClusterStatus)
    assert_type(sky.get(sky.jobs.queue(False))[0].status, ManagedJobStatus)
    assert_type((await sdk_async.queue("dev"))[0].job_id, int)
    assert_type((await sdk_async.queue("dev", stream_logs=None))[0].job_id, int)
    sky.launch("task.yaml")  # type: ignore[arg-type]
    sky.lunch(task)  # type: ignore[attr-defined]
