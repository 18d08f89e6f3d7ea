"""`aloft.volumes` as coroutines."""

from aloft import volumes
from aloft.aio import _wrap

apply = _wrap.requesting(volumes.apply)
ls = _wrap.requesting(volumes.ls)
delete = _wrap.requesting(volumes.delete)
