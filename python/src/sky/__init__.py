"""aloft's SDK under SkyPilot's names. The objects are those of the package `aloft`."""

from typing import TYPE_CHECKING

from aloft import *
from aloft import _clash
from sky import _modules
from sky import data as data  # other projects' tests patch sky.data without importing it

if TYPE_CHECKING:
    from aloft import map as map
    from sky import admin_policy as admin_policy
    from sky import backends as backends
    from sky import client as client
    from sky import clouds as clouds
    from sky import core as core
    from sky import dag as dag
    from sky import exceptions as exceptions
    from sky import jobs as jobs
    from sky import resources as resources
    from sky import serve as serve
    from sky import sky_logging as sky_logging
    from sky import skypilot_config as skypilot_config
    from sky import task as task
    from sky import volumes as volumes

# Programs compare this with SkyPilot's releases. aloft's own version is aloft.__version__.
__version__ = "0.12.3+aloft"

if _message := _clash.describe():
    raise ImportError(_message)

_modules.complete(__name__)
