"""aloft.map itself, with managed jobs on `local`."""

import subprocess
import sys

import pytest
import work
from mapping import eventually

import aloft

LOCAL = {"infra": "local"}


def statuses(prefix):
    return [job.status.name for job in aloft.get(aloft.jobs.queue()) if job.job_name.startswith(prefix)]


def test_a_map_has_its_task_and_leaves_a_log_and_no_machine(tmp_path):
    (tmp_path / "sent").write_text("from the workdir")
    task = {"setup": "echo from setup >made", "envs": {"PLAIN": "a"}, "secrets": {"HIDDEN": "b"}, "workdir": tmp_path}
    results = aloft.map(work.look_up, ["sent", "made", "PLAIN", "HIDDEN", "missing"], resources=LOCAL, retries=0, progress=False, **task)
    assert [next(results) for _ in range(4)] == ["from the workdir", "from setup\n", "a", "b"]
    with pytest.raises(FileNotFoundError):
        next(results)
    eventually(lambda: statuses("map-look-up") == ["SUCCEEDED"])
    (job,) = (job for job in aloft.get(aloft.jobs.queue()) if job.job_name.startswith("map-look-up"))
    assert "looking up made" in "".join(filter(None, aloft.jobs.tail_logs(job_id=job.job_id, follow=False, preload_content=False)))
    eventually(lambda: not aloft.get(aloft.status([job.current_cluster_name])))


def test_the_jobs_of_a_program_that_is_killed_are_cancelled(tmp_path):
    script = tmp_path / "killed.py"
    script.write_text(
        "import aloft, os, time\n"
        "def nap(seconds): time.sleep(seconds)\n"
        "for _ in aloft.map(nap, [0, 3600], resources={'infra': 'local'}): os.kill(os.getpid(), 9)\n"
    )
    assert subprocess.run([sys.executable, script], timeout=120).returncode == -9
    eventually(lambda: statuses("map-nap") == ["CANCELLED"])
    # The process that cancelled them must be gone before the scratch HOME is.
    (name,) = (job.job_name for job in aloft.get(aloft.jobs.queue()) if job.job_name.startswith("map-nap"))
    eventually(lambda: name not in subprocess.check_output(["ps", "-Aww", "-o", "args"], text=True))


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"workers": 0}, "workers takes a whole number from 1 to 256"),
        ({"pool": "p", "setup": "true"}, "cannot honour setup"),
        ({"pool": "nowhere"}, 'there is no pool "nowhere"'),
        ({"resources": {"cpus": "many"}}, "cpus"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(arguments, problem):
    with pytest.raises(ValueError, match=problem):
        aloft.map(work.echo, [1], **arguments)


def test_a_server_that_only_an_override_names_is_refused():
    override = aloft.config.override_skypilot_config({"api_server": {"endpoint": "http://127.0.0.1:1"}})
    with override, pytest.raises(ValueError, match="override of api_server"):
        aloft.map(work.echo, [1])
