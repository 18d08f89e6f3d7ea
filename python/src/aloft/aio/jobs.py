"""`aloft.jobs` as coroutines."""

from aloft import jobs
from aloft.aio import _wrap

launch = _wrap.requesting(jobs.launch)
queue = _wrap.requesting(jobs.queue)
queue_v2 = _wrap.requesting(jobs.queue_v2)
cancel = _wrap.requesting(jobs.cancel)
retry = _wrap.requesting(jobs.retry)
wait = _wrap.requesting(jobs.wait)
pool_apply = _wrap.requesting(jobs.pool_apply)
pool_status = _wrap.requesting(jobs.pool_status)
pool_down = _wrap.requesting(jobs.pool_down)
tail_logs = _wrap.direct(jobs.tail_logs)
download_logs = _wrap.direct(jobs.download_logs)
artifacts = _wrap.direct(jobs.artifacts)
download_artifacts = _wrap.direct(jobs.download_artifacts)
pool_tail_logs = _wrap.direct(jobs.pool_tail_logs)
