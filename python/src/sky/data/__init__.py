"""The names that SkyPilot has in sky.data."""

from aloft.enums import StorageMode as StorageMode
from aloft.enums import StoreType as StoreType
from aloft.storage import Storage as Storage
from sky import _modules

_modules.complete(__name__)
