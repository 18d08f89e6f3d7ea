"""The names that SkyPilot has in sky.admin_policy."""

from aloft.admin_policy import *
