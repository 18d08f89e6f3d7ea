import io
import pathlib

import pytest
from conftest import command, local_task

import sky
from sky import exceptions


def log_of(cluster, job_id, **options):
    out = io.StringIO()
    return sky.tail_logs(cluster, job_id, follow=True, output_stream=out, **options), out.getvalue()


def test_a_cluster_from_launch_to_down(tmp_path, monkeypatch, capsys):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/data.txt").write_text("payload\n")
    (tmp_path / "work/ignored.txt").write_text("")
    (tmp_path / "work/.skyignore").write_text("ignored.txt\n")
    monkeypatch.chdir(tmp_path)
    odd = 'it\'s "$HOME" \x7f\x85\u2028 \U0001f680\n: #'
    task = sky.Task("demo", setup=["echo one", "echo two"], run='cat data.txt; ls; printf %s "$ODD" >odd; echo ${#KEY}', workdir="work")
    task.set_resources(sky.Resources(cloud=sky.clouds.Local())).update_envs({"ODD": odd}).update_secrets({"KEY": "hunter2hunter2"})

    request = sky.launch(task, cluster_name="life", backend=sky.backends.CloudVmRayBackend())
    task.run = "false"  # the launch has its own copy
    job_id, handle = sky.stream_and_get(request)
    assert "Job submitted, ID: 1" in capsys.readouterr().out
    assert (job_id, handle.get_cluster_name(), handle.launched_nodes, handle.get_hourly_price()) == (1, "life", 1, 0)
    assert isinstance(handle.launched_resources.cloud, sky.clouds.Local)
    code, log = log_of("life", job_id)
    assert code == 0 and "two" in log and "payload" in log and "14" in log and "ignored.txt" not in log
    assert next(pathlib.Path.home().glob(".aloft/local/life*/**/sky_workdir/odd")).read_text(encoding="utf-8") == odd

    (record,) = sky.get(sky.status(["li*", "absent"], refresh=sky.StatusRefreshMode.FORCE))
    assert record.name == record["name"] == record.get("name") == "life" and "handle" in record and dict(record)["nodes"] == 1
    assert record.status is sky.ClusterStatus.UP and record.status != "UP" and record.autostop == -1
    assert "hunter2" not in repr(record) and "life" in command("status")
    assert sky.get(sky.status([])) == []
    assert sky.get(sky.endpoints("life")) == {}

    sky.get(sky.autostop("life", 7, down=True))
    assert [(c.autostop, c.to_down) for c in sky.core.status("life")] == [(7, True)]
    sky.get(sky.autostop("life", -1))
    assert sky.core.status("life")[0].autostop == -1

    assert sky.get(sky.down("life")) is None
    assert sky.get(sky.status("life")) == []
    assert sky.get(request) == (job_id, handle)
    assert [c["status"] for c in sky.get(sky.cost_report()) if c["name"] == "life"] == [None]
    for gone in (sky.down("life"), sky.stop("life"), sky.queue("life"), sky.exec(task, "life"), sky.autostop("life", 1), sky.start("life")):
        with pytest.raises(exceptions.ClusterDoesNotExist):
            sky.get(gone)


def test_jobs_on_a_cluster(cluster):
    failed, _ = sky.get(sky.exec(sky.Task("bad", run="echo a; echo b; exit 3"), cluster))
    assert log_of(cluster, failed)[0] == exceptions.JobExitCode.FAILED == 100
    assert log_of(cluster, 9999)[0] == 102
    assert "first" not in log_of(cluster, None)[1]

    running, _ = sky.get(sky.exec(sky.Task(run="echo begun; sleep 600"), cluster))
    pieces = sky.tail_logs(cluster, running, follow=True, preload_content=False)
    assert any("begun" in piece for piece in pieces)
    pieces.close()
    assert sky.tail_logs(cluster, running, follow=False) == 101
    assert str(sky.get(sky.job_status(cluster))[running]) == "JobStatus.RUNNING"
    sky.get(sky.cancel(cluster, job_ids=[]))
    assert [job.job_id for job in sky.get(sky.queue(cluster, skip_finished=True))] == [running]
    sky.get(sky.cancel(cluster, job_ids=[running]))
    assert log_of(cluster, running)[0] == 103

    statuses = sky.get(sky.job_status(cluster, [failed, running, 9999]))
    assert statuses == {failed: sky.JobStatus.FAILED, running: sky.JobStatus.CANCELLED, 9999: None}
    (job,) = [job for job in sky.core.queue(cluster) if job["job_id"] == failed]
    assert job.job_name == "bad" and job.username == "tester" and job.submitted_at <= job.end_at and job.status.is_terminal()
    assert list(sky.tail_logs(cluster, 1, follow=False, preload_content=False))[-1] is None
    folders = sky.download_logs(cluster, ["1"])
    assert list(folders) == ["1"] and "first" in pathlib.Path(folders["1"], "run.log").read_text()


def test_a_cluster_without_a_job_or_a_name():
    job_id, handle = sky.get(sky.launch(local_task()))
    assert job_id is None
    assert sky.get(sky.job_status(handle.cluster_name)) == {None: None}
    sky.core.down(handle.cluster_name)


def test_a_dry_run_makes_nothing(capsys):
    assert sky.stream_and_get(sky.launch(local_task("true"), cluster_name="dry", dryrun=True)) == (None, None)
    assert "Chosen: Local" in capsys.readouterr().out
    assert sky.core.status("dry") == []


def test_errors_have_skypilots_classes(cluster):
    with pytest.raises(exceptions.InvalidClusterNameError):
        sky.launch(local_task("true"), cluster_name="9 lives")
    for log_of_zero in (lambda: sky.tail_logs(cluster, 0), lambda: sky.download_logs(cluster, ["0"]), lambda: sky.jobs.tail_logs(job_id=0)):
        with pytest.raises(ValueError, match="start at 1"):
            log_of_zero()
    with pytest.raises(exceptions.ResourcesMismatchError):
        sky.get(sky.exec(sky.Task(run="true", num_nodes=3), cluster))
    unavailable = sky.launch(sky.Task(run="true", resources=sky.Resources(infra="local", accelerators="H100:8")), cluster_name="none")
    for _ in range(2):
        with pytest.raises(exceptions.ResourcesUnavailableError) as caught:
            sky.get(unavailable)
        assert caught.value.code == "failed" and "Local" in str(caught.value.failover_history[0])
    with pytest.raises(exceptions.NotSupportedError, match="priority"):
        sky.get(sky.launch(sky.Task(run="true", resources=sky.Resources(infra="local", priority=5)), cluster_name="none"))
    with pytest.raises(exceptions.NotSupportedError, match="not stopped"):
        sky.get(sky.stop(cluster))
    with pytest.raises(ValueError, match="does not exist"):
        sky.launch(local_task("true", workdir="nowhere"))
    with pytest.raises(ValueError, match="limit of 4 MiB"):
        sky.launch(local_task("#" * 5_000_000))
    with pytest.raises(ValueError, match="idle_minutes"):
        sky.launch(local_task("true"), idle_minutes_to_autostop="soon")


def test_launch_and_exec_set_the_idle_timer():
    def timer():
        return [(c.autostop, c.to_down) for c in sky.core.status("timed")]

    sky.get(sky.launch(local_task(), cluster_name="timed", idle_minutes_to_autostop=30, down=True))
    assert timer() == [(30, True)]
    sky.core.autostop("timed", -1)
    sky.get(sky.exec(sky.Task(run="true"), "timed", down=True))
    assert timer() == [(1, True)]
    sky.core.down("timed")


def test_a_bucket_that_cannot_be_had_is_a_storage_error(monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")  # so there is no rclone
    task = local_task("true", secrets={"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_ENDPOINT_URL": "http://127.0.0.1:1"})
    task.set_storage_mounts({"~/data": sky.Storage("data", stores=["s3"], mode=sky.StorageMode.COPY)})
    with sky.skypilot_config.override_skypilot_config({"tools": {"supply": False}}), pytest.raises(exceptions.StorageError, match="rclone"):
        sky.get(sky.launch(task, "none"))
