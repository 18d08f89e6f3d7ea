"""The names that SkyPilot has in sky.server.common."""

from aloft.requests import RequestId as RequestId
from aloft.server import get_server_url as get_server_url
from aloft.server import is_api_server_local as is_api_server_local
