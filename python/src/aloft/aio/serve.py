"""`aloft.serve` as coroutines."""

from aloft import serve
from aloft.aio import _wrap

up = _wrap.requesting(serve.up)
update = _wrap.requesting(serve.update)
rollback = _wrap.requesting(serve.rollback)
down = _wrap.requesting(serve.down)
terminate_replica = _wrap.requesting(serve.terminate_replica)
status = _wrap.requesting(serve.status)
token = _wrap.direct(serve.token)
tail_logs = _wrap.direct(serve.tail_logs)
