import os
import signal
import subprocess
import sys

import pytest
from conftest import command, eventually, local_task

import aloft
import sky
from aloft import _binary, exceptions

POLICIES = """
import os, subprocess, sys, time
import sky

with open(os.path.expanduser("~/interpreters"), "a") as notes:
    print(os.getpid(), file=notes)

class Rules(sky.AdminPolicy):
    @classmethod
    def validate_and_mutate(cls, request):
        task = request.task
        print('200 "{}"')
        assert "hunter2" not in request.encode()
        if task.name == "forbidden":
            raise RuntimeError("not today")
        elif task.name == "crash":
            sys.exit(0)
        elif task.name == "silent":
            return None
        elif task.name == "supplied":
            task.workdir = "~/from-the-policy"
        elif task.name == "hang":
            child = subprocess.Popen(["sleep", "600"])
            print(os.getpid(), child.pid, file=sys.stderr)
            time.sleep(600)
        task.envs["ASKED_BY"] = task.envs.get("ASKED_BY", "") + ("client," if request.at_client_side else request.user.name)
        return sky.MutatedUserRequest(task, request.skypilot_config)

class OnlyJobs(sky.AdminPolicy):
    @classmethod
    def validate_and_mutate(cls, request):
        if request.request_name != sky.AdminPolicyRequestName.JOBS_LAUNCH:
            raise RuntimeError(f"no {request.request_name} with down={request.request_options.down}")
        return sky.MutatedUserRequest(request.task, request.skypilot_config)

class Stranger:
    pass
"""


@pytest.fixture
def policies(cluster, home, tmp_path, monkeypatch):
    (tmp_path / "team.py").write_text(POLICIES)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")])))
    monkeypatch.setenv("ALOFT_PYTHON", sys.executable)


def exec_with(policy, *flags):
    return [_binary.find(), "exec", "shared", "--config", f"admin_policy={policy}", *flags, "echo $ASKED_BY $KEY"]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state[:1] not in ("", "Z")


def test_a_command_asks_as_the_client_and_as_the_server(policies):
    assert "client,tester hunter2" in command(*exec_with("team.Rules", "--secret", "KEY=hunter2")[1:])


@pytest.mark.parametrize("route", ["--no-async", "--async"])
def test_a_policy_can_add_the_users_files(policies, home, route):
    os.makedirs(os.path.join(home, "from-the-policy"), exist_ok=True)
    with open(os.path.join(home, "from-the-policy", "note"), "w") as note:
        note.write(f"sent with {route}")
    output = command("exec", "shared", "--config", "admin_policy=team.Rules", "--name", "supplied", route, "cat note")
    if route == "--async":
        command("api", "logs", output.split("request: ")[1][:8])
    assert f"sent with {route}" in command("logs", "shared")


def test_a_programs_calls_share_their_interpreters(policies, home):
    with open(os.path.join(home, "interpreters"), "w+") as notes, aloft.config.override_skypilot_config({"admin_policy": "team.Rules"}):
        for _ in range(5):
            job_id, _ = aloft.get(aloft.exec(local_task('[ "$ASKED_BY" = client,tester ]'), "shared"))
        assert aloft.tail_logs("shared", job_id) == 0
        with pytest.raises(exceptions.UserRequestRejectedByPolicy, match="RuntimeError: not today"):
            aloft.exec(local_task("true", name="forbidden"), "shared")
        assert len(notes.readlines()) == 2  # the program's, and the private server's


def test_a_rule_for_clusters_lets_managed_jobs_through(policies):
    with aloft.config.override_skypilot_config({"admin_policy": "team.OnlyJobs"}):
        ids, _ = aloft.get(aloft.jobs.launch(local_task("true")))
        assert aloft.get(aloft.jobs.wait(job_id=ids)) == 0
        with pytest.raises(exceptions.UserRequestRejectedByPolicy, match="no launch with down=False"):
            aloft.launch(local_task("true"), "refused")
        with pytest.raises(exceptions.UserRequestRejectedByPolicy, match="no exec with down=True"):
            aloft.exec(local_task("true"), "shared", down=True)


@pytest.mark.parametrize(
    ("policy", "name", "message"),
    [
        ("team.Rules", "crash", "ended without an answer"),
        ("team.Rules", "silent", "must return a MutatedUserRequest"),
        ("team.Rule", "any", "has no class Rule"),
        ("team.Stranger", "any", "must be a subclass"),
        ("in_the_current_folder.Rules", "any", "has no module in_the_current_folder; install"),
    ],
)
def test_a_broken_policy_lets_nothing_through(policies, tmp_path_factory, policy, name, message):
    folder = tmp_path_factory.mktemp("project")
    (folder / "in_the_current_folder.py").write_text(POLICIES)
    done = subprocess.run(exec_with(policy, "--name", name), capture_output=True, text=True, cwd=folder, timeout=60)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr


def test_a_policy_does_not_outlive_a_killed_command(policies):
    with subprocess.Popen(exec_with("team.Rules", "--name", "hang"), stderr=subprocess.PIPE, text=True) as launch:
        pids = next(line for line in launch.stderr if not line.startswith("200")).split()
        assert [is_running(pid) for pid in pids] == [True, True]
        launch.send_signal(signal.SIGKILL)
    eventually(lambda: not any(map(is_running, pids)))


def test_requests_and_answers_survive_the_wire():
    task = sky.Task.from_yaml_str("envs: {VERSION: 1.10}\nresources: {cpus: 2+, autostop: {idle_minutes: 60, down: true}}\nrun: 'true'")
    options = sky.RequestOptions("sky-jobs-controller-1", 60, down=True, dryrun=False)
    sent = sky.UserRequest(
        task, sky.Config(), sky.AdminPolicyRequestName.CLUSTER_LAUNCH, options, user=sky.models.User(id="007", name="no")
    )
    request = sky.UserRequest.decode(sent.encode())
    assert (request.request_name, request.request_options, request.user.id, request.user.name) == ("launch", options, "007", "no")
    assert request.task.is_controller_task()

    for candidate in request.task.resources:
        candidate.override_autostop_config(idle_minutes=10)
    request.skypilot_config.set_nested(("aws", "labels", "team"), "ml")
    answer = sky.MutatedUserRequest.decode(sky.MutatedUserRequest(request.task, request.skypilot_config).encode(), request)
    autostop = answer.task.get_resource_config()["autostop"]
    assert (answer.task.envs, autostop["idle_minutes"], autostop["down"]) == ({"VERSION": "1.10"}, 10, True)
    assert answer.skypilot_config == {"aws": {"labels": {"team": "ml"}}}
    assert task.get_resource_config()["autostop"]["idle_minutes"] == 60

    sent.request_name = sky.AdminPolicyRequestName.SERVE_UP  # a service can have any name
    assert not sky.UserRequest.decode(sent.encode()).task.is_controller_task()
