"""The names that SkyPilot has in sky.jobs.state."""

from aloft.enums import ManagedJobStatus as ManagedJobStatus
