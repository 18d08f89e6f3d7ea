"""The SDK as coroutines, which return results in place of request IDs.

One that makes a request prints its progress, unless it is given stream_logs=None. Cancelling it ends the wait, and not the request.
"""

from aloft import clusters, optimizer, requests, server
from aloft.aio import _wrap
from aloft.aio import jobs as jobs
from aloft.aio import serve as serve
from aloft.aio import volumes as volumes
from aloft.aio._wrap import DEFAULT_STREAM_CONFIG as DEFAULT_STREAM_CONFIG
from aloft.aio._wrap import StreamConfig as StreamConfig

launch = _wrap.requesting(clusters.launch)
exec = _wrap.requesting(clusters.exec)
status = _wrap.requesting(clusters.status)
start = _wrap.requesting(clusters.start)
stop = _wrap.requesting(clusters.stop)
down = _wrap.requesting(clusters.down)
autostop = _wrap.requesting(clusters.autostop)
endpoints = _wrap.requesting(clusters.endpoints)
cost_report = _wrap.requesting(clusters.cost_report)
queue = _wrap.requesting(clusters.queue)
job_status = _wrap.requesting(clusters.job_status)
cancel = _wrap.requesting(clusters.cancel)
storage_ls = _wrap.requesting(clusters.storage_ls)
storage_delete = _wrap.requesting(clusters.storage_delete)
tail_logs = _wrap.direct(clusters.tail_logs)
download_logs = _wrap.direct(clusters.download_logs)
optimize = _wrap.requesting(optimizer.optimize)
api_cancel = _wrap.requesting(requests.api_cancel)
get = _wrap.direct(requests.get)
stream_and_get = _wrap.direct(requests.stream_and_get)
api_status = _wrap.direct(requests.api_status)
check = _wrap.requesting(server.check)
enabled_clouds = _wrap.requesting(server.enabled_clouds)
api_info = _wrap.direct(server.api_info)
api_start = _wrap.direct(server.api_start)
api_stop = _wrap.direct(server.api_stop)
api_login = _wrap.direct(server.api_login)
api_logout = _wrap.direct(server.api_logout)
