"""Kubernetes: directly, through a jobs controller on it, and through a team's server."""

import io
import json
import os
import pathlib
import shutil

import pytest
from conftest import clean_up, command, eventually, need

import sky
from sky import exceptions

SMALL = {"infra": "k8s", "cpus": 0.1, "memory": 0.1}


def log_of(tail_logs, *args, **which):
    out = io.StringIO()
    assert tail_logs(*args, output_stream=out, **which) == 0, out.getvalue()
    return out.getvalue()


@pytest.fixture
def project(cluster, tmp_path, monkeypatch):
    """A folder with the lab's kubeconfig, which the private server that `cluster` has started knows nothing of."""
    shutil.copy(need("ALOFT_TEST_KUBECONFIG"), tmp_path / "kubeconfig")
    config = {"kubernetes": {"default_image": need("ALOFT_TEST_IMAGE"), "ports": "podip"}, "tools": {"supply": False}}
    (tmp_path / ".sky.yaml").write_text(json.dumps(config))
    (tmp_path / "work").mkdir()
    (tmp_path / "work/data").write_text("from the laptop\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", "kubeconfig")
    return config


def test_a_cluster_with_a_volume_and_a_port(project):
    sky.get(sky.volumes.apply(sky.Volume("scratch", "k8s-pvc", infra="k8s", size="1Gi")))
    try:
        task = sky.Task(run="cp data /disk; cat /disk/data", workdir="work", volumes={"/disk": "scratch"}, resources={**SMALL, "ports": 80})
        job_id, handle = sky.get(sky.launch(task, "pod"))
        assert "from the laptop" in log_of(sky.tail_logs, "pod", job_id)
        assert isinstance(handle.launched_resources.cloud, sky.Kubernetes) and handle.launched_resources.cpus == "0.1"
        assert sky.get(sky.endpoints("pod", "80")) == {80: f"{handle.head_ip}:80"} and sky.core.endpoints("pod", 81) == {}
        assert [(v.name, v.size, v.usedby_clusters) for v in sky.get(sky.volumes.ls())] == [("scratch", "1", ["pod"])]
    finally:
        command("down", "-y", "pod")
        sky.get(sky.volumes.delete(["scratch"]))
    assert sky.get(sky.volumes.ls()) == []


def test_a_launch_that_waits_is_not_up_and_can_be_cancelled(project):
    never = {"provision_timeout": -1, "pod_config": {"spec": {"schedulerName": "nobody"}}}
    request = sky.launch(sky.Task(run="true", resources=SMALL, config={"kubernetes": never}), "stuck")
    eventually(lambda: sky.core.status("stuck"))
    with pytest.raises(exceptions.ClusterNotUpError) as caught:
        sky.core.endpoints("stuck")
    assert caught.value.cluster_status is sky.ClusterStatus.INIT
    assert [r.request_id for r in sky.api_status()] == sky.get(sky.api_cancel([request])) == [request]
    with pytest.raises(exceptions.RequestCancelled):
        sky.get(request)
    assert sky.core.status("stuck") == []


def test_a_time_estimator_ranks_the_candidates(project):
    task = sky.Task(run="true", resources={sky.Resources(**{**SMALL, "cpus": cpus}) for cpus in (0.1, 0.2, 0.3)})
    for fastest in ("0.1", "0.3"):
        task.set_time_estimator(lambda r, fastest=fastest: 1 if r.cpus == fastest else 100)
        (planned,) = sky.get(sky.optimize(task, sky.OptimizeTarget.TIME)).tasks
        assert (planned.best_resources.cloud, planned.best_resources.cpus) == (sky.Kubernetes(), fastest)


def test_a_kubeconfig_that_is_broken(project):
    pathlib.Path("kubeconfig").write_text("[")
    with pytest.raises(exceptions.NoCloudAccessError):
        sky.get(sky.launch(sky.Task(resources=SMALL), "none"))


def test_a_jobs_controller(project, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("ALOFT_HOME", str(tmp_path / "state"))
    pathlib.Path(".sky.yaml").write_text(json.dumps({**project, "jobs": {"controller": {"resources": {**SMALL, "memory": 0.5}}}}))
    try:
        request = sky.jobs.launch(sky.Task(run="cat data", workdir="work", resources=SMALL), name="far")
        (tmp_path / "state/requests" / request).unlink()  # the controller must be found without the ticket too
        (job_id,), handle = sky.get(request)
        assert handle.cluster_name in caplog.text and [c.name for c in sky.core.status()] == [handle.cluster_name]
        assert "from the laptop" in log_of(sky.jobs.tail_logs, job_id=job_id)
        eventually(lambda: sky.get(sky.jobs.queue(False))[0]["schedule_state"] == "DONE")
        with pytest.raises(exceptions.NotSupportedError, match="aloft down"):
            sky.core.down(handle.cluster_name)
    finally:
        for record in sky.core.status():
            command("down", "--purge", record.name, input="delete\n")
        command("api", "stop")


def test_a_teams_server(tmp_path, monkeypatch):
    endpoint = need("ALOFT_TEST_ENDPOINT")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    pathlib.Path("work").mkdir()
    pathlib.Path("work/data").write_text("uploaded\n")
    with pytest.raises(exceptions.CommandError):
        sky.api_login(endpoint, service_account_token="wrong")
    sky.api_login(endpoint, service_account_token=need("ALOFT_TEST_USER_TOKEN"))
    assert (sky.api_info().user.name, sky.api_info().user.role, sky.server.common.get_server_url()) == ("ann", "user", endpoint)
    try:
        task = sky.Task(run="cat data; echo ${#KEY}", workdir="work", secrets={"KEY": "hunter2hunter2"}, resources=SMALL)
        launch, job = sky.launch(task, "ours"), sky.jobs.launch(task)
        shutil.rmtree(".aloft/requests")  # as on another machine
        job_id, _ = sky.stream_and_get(launch)
        assert "uploaded" in log_of(sky.tail_logs, "ours", job_id) and sky.core.queue("ours")[0].username == "ann"
        assert "uploaded" in pathlib.Path(sky.download_logs("ours", None)[str(job_id)], "run.log").read_text()
        assert "uploaded" in log_of(sky.jobs.tail_logs, job_id=sky.get(job)[0][0])
        assert "hunter2" not in "".join(path.read_text() for path in pathlib.Path(".aloft/requests").iterdir())
        assert not os.path.exists(".aloft/server")

        with monkeypatch.context() as other:
            other.setenv("SKYPILOT_SERVICE_ACCOUNT_TOKEN", need("ALOFT_TEST_VIEWER_TOKEN"))
            assert [(c.name, c.user_name) for c in sky.core.status("ours")] == [("ours", "ann")]
            with pytest.raises(exceptions.PermissionDeniedError):
                sky.core.down("ours")
            other.setenv("SKYPILOT_SERVICE_ACCOUNT_TOKEN", "wrong")
            with pytest.raises(exceptions.ApiServerAuthenticationError):
                sky.status()
    finally:
        clean_up()
