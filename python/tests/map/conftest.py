import signal

import pytest
from mapping import Jobs, eventually


@pytest.fixture
def jobs(tmp_path):
    """Every test also checks that its map leaves no worker behind."""
    home = tmp_path / "node"
    home.mkdir()
    backend = Jobs(home)
    yield backend
    try:
        eventually(lambda: not backend.running())
    finally:
        for job in backend.all:
            job.signal(signal.SIGKILL)
