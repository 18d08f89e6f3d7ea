"""The names that SkyPilot has in sky.models."""

from aloft.records import User as User
