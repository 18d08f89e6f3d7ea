"""The wheel, and the names in it."""

import importlib
import inspect
import os
import pathlib
import pkgutil
import re
import shutil
import subprocess
import sys

import pytest
from conftest import need, python

import aloft
import sky


def test_importing_starts_and_loads_nothing_more():
    python(
        """
import sys, sky
from sky import jobs, serve, exceptions
sky.Task(run="true", resources={"cpus": 2}).to_yaml_config()
assert not {"yaml", "asyncio", "subprocess", "http.client", "logging"} & set(sys.modules)
assert sky.utils.status_lib.ClusterStatus is sky.ClusterStatus and not hasattr(sky, "absent")
"""
    )


def test_sky_has_alofts_objects():
    for module in pkgutil.walk_packages(sky.__path__, "sky."):
        importlib.import_module(module.name)
    assert all(getattr(sky, name) is getattr(sky.client.sdk, name) is getattr(aloft, name) for name in aloft.__all__)
    assert sky.jobs.client.sdk.launch is sky.jobs.launch is aloft.jobs.launch
    assert sky.skylet.job_lib.JobStatus is sky.JobStatus and sky.exceptions.ClusterDoesNotExist is aloft.exceptions.ClusterDoesNotExist
    assert sky.ManagedJobStatus.DEPRECATED_SUBMITTED.value == "SUBMITTED" and sky.JobStatus.PENDING < sky.JobStatus.RUNNING


@pytest.mark.parametrize(("plain", "coroutines"), [("clusters", ""), ("jobs", ".jobs"), ("serve", ".serve"), ("volumes", ".volumes")])
def test_every_request_has_a_coroutine(plain, coroutines):
    module, twin = importlib.import_module("aloft." + plain), importlib.import_module("aloft.aio" + coroutines)
    functions = [f for f in vars(module).values() if inspect.isfunction(f) and f.__module__ == module.__name__]
    names = [f.__name__ for f in functions if f.__annotations__["return"].startswith("RequestId")]
    assert names and all(inspect.iscoroutinefunction(getattr(twin, name)) for name in names)


def test_the_wheel_has_both_commands_and_one_program():
    need("ALOFT_TEST_INSTALLED")
    assert os.geteuid() != 0 and aloft.__file__.startswith(sys.prefix) and aloft.__version__
    for name in ("aloft", "sky"):
        assert f"  {name} [command]" in subprocess.run([name, "--help"], capture_output=True, text=True, check=True).stdout
        assert (pathlib.Path(aloft.__file__).parents[1] / name / "py.typed").exists()
    assert os.path.getsize(shutil.which("sky")) < 2000


def test_beside_skypilot_it_says_what_clashes(tmp_path):
    for package in (aloft, sky):
        shutil.copytree(package.__path__[0], tmp_path / package.__name__)
    (tmp_path / "sky/global_user_state.py").touch()
    for name, code in (("aloft", 0), ("sky", 1)):
        done = subprocess.run([sys.executable, "-c", f"import {name}"], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == code and "pip uninstall skypilot" in done.stderr


def test_the_manuals_programs_run(tmp_path, monkeypatch):
    """It runs the blocks above the reference, in order. With nothing else allowed, they run on this machine."""
    page = pathlib.Path(os.environ.get("ALOFT_TEST_MANUAL") or pathlib.Path(__file__).parents[2] / "docs/python.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page[: page.index("## Run a function on many items")], re.DOTALL)
    (tmp_path / ".sky.yaml").write_text("allowed_clouds: [local]")
    (tmp_path / "train.sh").write_text("echo $RATE >score.txt")
    monkeypatch.chdir(tmp_path)
    assert len(blocks) > 3
    exec("\n".join(blocks), {})
    assert sorted(path.read_text() for path in tmp_path.glob("results/*/score.txt")) == ["0.01\n", "0.1\n"]
