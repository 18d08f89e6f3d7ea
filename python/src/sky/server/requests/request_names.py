"""The names that SkyPilot has in sky.server.requests.request_names."""

from aloft.admin_policy import AdminPolicyRequestName as AdminPolicyRequestName
