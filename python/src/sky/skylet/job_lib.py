"""The names that SkyPilot has in sky.skylet.job_lib."""

from aloft.enums import JobStatus as JobStatus
