"""The tests run against an installed wheel, or against the checkout with PYTHONPATH=python/src and ALOFT_BINARY=bin/aloft.

All of them share one scratch HOME, with its private server. test/python provides the lab and a team's server.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time

import pytest

import aloft
from aloft import _binary

KEPT = ("PATH", "LANG", "TMPDIR", "CI", "PYTHONPATH", "PYTHONPYCACHEPREFIX", "ALOFT_BINARY")


@pytest.fixture(scope="session", autouse=True)
def home():
    """A scratch HOME, which is also the current folder. Whatever the tests leave running is removed with it."""
    folder = os.path.realpath(tempfile.mkdtemp(prefix="aloft-"))  # pytest's own folders are too long for a node's socket
    with pytest.MonkeyPatch.context() as patch:
        if "ALOFT_BINARY" in os.environ:
            patch.setenv("ALOFT_BINARY", _binary.find())
        for name in list(os.environ):
            if name not in KEPT and not name.startswith("ALOFT_TEST_"):
                patch.delenv(name)
        patch.setenv("HOME", folder)
        patch.setenv("USER", "tester")
        # No test downloads prices, or asks a cloud's metadata service.
        patch.setenv("ALOFT_CATALOG_DIR", os.path.join(folder, "catalog"))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.chdir(folder)
        yield folder
        try:
            clean_up()
        finally:
            command("api", "stop")
    shutil.rmtree(folder)


def clean_up():
    """Ends the current user's jobs, services, pools and clusters."""
    aloft.get(aloft.api_cancel())
    aloft.get(aloft.jobs.cancel(all=True))
    for request in (aloft.serve.down(all=True), aloft.jobs.pool_down(all=True)):
        aloft.get(request)
    eventually(lambda: not aloft.get(aloft.jobs.queue(skip_finished=True)))
    for request in [aloft.down(c.name) for c in aloft.get(aloft.status()) if "-controller-" not in c.name]:
        aloft.get(request)


@pytest.fixture(scope="session")
def cluster(home):
    """The name of a cluster on `local` that tests share. Its first job has printed `first`."""
    job_id, _ = aloft.get(aloft.launch(local_task("echo first"), cluster_name="shared"))
    assert aloft.tail_logs("shared", job_id) == 0
    return "shared"


def local_task(run=None, **fields):
    return aloft.Task(run=run, resources={"infra": "local"}, **fields)


def command(*args, **options):
    """Runs the aloft command, which must succeed, and returns its output."""
    done = subprocess.run([_binary.find(), *args], capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def python(code, *args, **options):
    """Runs another Python program, which must succeed, and returns its output."""
    done = subprocess.run([sys.executable, "-W", "error", "-c", code, *args], capture_output=True, text=True, timeout=120, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


def eventually(check, seconds=60):
    """Returns the first true result of check."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return result


def need(variable):
    """Returns a variable that test/python sets. Without it the test is skipped, except in CI."""
    if variable not in os.environ:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{variable} is not set; run `make test-python`")
    return os.environ[variable]
