"""The names that SkyPilot has in sky.serve.serve_utils."""

from aloft.serve import DEFAULT_UPDATE_MODE as DEFAULT_UPDATE_MODE
from aloft.serve import ServiceComponent as ServiceComponent
from aloft.serve import UpdateMode as UpdateMode
