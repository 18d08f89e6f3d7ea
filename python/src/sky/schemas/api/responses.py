"""The names that SkyPilot has in sky.schemas.api.responses."""

from aloft.records import *
