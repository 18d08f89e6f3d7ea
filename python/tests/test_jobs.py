"""Managed jobs, pools and services, on the private server."""

import datetime
import io
import pathlib
import socket
import sys
import urllib.request

import pytest
from conftest import eventually, local_task

import sky
from sky import exceptions
from sky.jobs.state import ManagedJobStatus
from sky.serve import serve_utils


def log_of(**which):
    out = io.StringIO()
    return sky.jobs.tail_logs(output_stream=out, **which), out.getvalue()


def test_a_deadline_and_reports(tmp_path, monkeypatch):
    hour = datetime.timedelta(hours=1)
    with pytest.raises(ValueError, match="the nearest that can"):
        sky.get(sky.jobs.launch(local_task("true", deadline=hour, duration=2 * hour)))

    monkeypatch.setenv("ALOFT_PROGRESS_FILE", str(tmp_path / "reports"))
    sky.report_progress(1, 4, checkpoint=True, size_gb=12)
    sky.report_progress(0.5)
    with pytest.raises(ValueError, match="from 0 to total"):
        sky.report_progress(42)
    due = datetime.datetime.now().replace(microsecond=0) + 3 * hour
    task = local_task(f"cat {tmp_path}/reports >>$ALOFT_PROGRESS_FILE; sleep 600", deadline=due, duration=hour, budget=5)
    ids, _ = sky.get(sky.jobs.launch(task))

    def record():
        return sky.get(sky.jobs.queue(False, job_ids=ids))[0]

    eventually(lambda: record().deadline["saved"] == 0.25)
    assert (record().deadline["due_at"], record().budget) == (due.timestamp(), 5) and record().deadline["done"] >= 0.5
    sky.get(sky.jobs.cancel(job_ids=ids))
    sky.get(sky.jobs.wait(job_id=ids))


def test_a_sweep_with_artifacts(tmp_path):
    task = local_task("echo $RATE >score; seq 5; [ $RATE != 3 ]", artifacts=["score"])
    ids, handle = sky.get(sky.jobs.launch(task, name="tune", sweep={"RATE": [0.1, "a,b", 3]}, max_parallel=2))
    assert len(ids) == 3 and handle.get_cluster_name().startswith("sky-jobs-controller-")
    assert sky.get(sky.jobs.wait(job_id=ids, timeout=float("inf"))) == 100
    assert sky.get(sky.jobs.wait(job_id=ids[0], timeout=0)) == 0
    assert sky.get(sky.jobs.wait(job_id=99999)) == sky.get(sky.jobs.wait(name="absent")) == log_of(job_id=99999)[0] == 102

    records = sky.get(sky.jobs.queue(refresh=False, job_ids=ids))
    assert [(r.job_id, r.sweep["RATE"], r["status"].is_failed()) for r in records] == [
        (ids[2], "3", True),
        (ids[1], "a,b", False),
        (ids[0], "0.1", False),
    ]
    shown, total, counts, everything = sky.get(sky.jobs.queue_v2(False, job_ids=ids, limit=1, sort_by="id", sort_order="asc"))
    assert ([r.job_id for r in shown], total, counts) == (ids[:1], 3, {"SUCCEEDED": 2, "FAILED": 1}) and everything >= 3
    assert sky.get(sky.jobs.queue(False, job_ids=[])) == []

    assert [(a.path, a.size) for a in sky.jobs.artifacts(ids[0])] == [("score", 4)]
    assert sky.jobs.download_artifacts(ids[:2], tmp_path) == 2
    assert (tmp_path / str(ids[1]) / "score").read_text() == "a,b\n"
    assert log_of(name="tune")[0] == 100
    whole = log_of(job_id=ids[0], follow=False)[1].splitlines(keepends=True)
    assert log_of(job_id=ids[0], follow=False, tail=2, tail_offset=1) == (None, "".join(whole[-3:-1]))
    folder = sky.jobs.download_logs(None, ids[0], False, False, local_dir=tmp_path)[ids[0]]
    assert pathlib.Path(folder, "run.log").read_text() == "".join(whole)

    (retried,) = sky.get(sky.jobs.retry(ids)).items()
    assert retried[0] == ids[2] and sky.get(sky.jobs.wait(job_id=retried[1])) == 100


def test_a_pipeline_is_waited_for_and_cancelled():
    with sky.Dag() as dag:
        second, first = local_task("sleep 600", name="second"), local_task("echo one", name="first")
        first >> second
    dag.name = "steps"
    (job_id,), _ = sky.stream_and_get(sky.jobs.launch(dag))
    (held,), _ = sky.get(sky.jobs.launch(local_task("true"), after=[job_id]))
    assert sky.get(sky.jobs.wait(name="steps", task="first")) == 0
    with pytest.raises(TimeoutError):
        sky.get(sky.jobs.wait(job_id=job_id, timeout=0.05))
    waiting = sky.jobs.wait(job_id=job_id)
    assert sky.get(sky.api_cancel(waiting)) == [waiting]
    with pytest.raises(exceptions.RequestCancelled):
        sky.get(waiting)
    rows = [(r.job_id, r.task_name, r.status) for r in sky.get(sky.jobs.queue(False, skip_finished=True))]
    assert rows[:2] == [(held, "task", ManagedJobStatus.PENDING), (job_id, "first", ManagedJobStatus.SUCCEEDED)]
    sky.get(sky.jobs.cancel(job_ids=[job_id, held]))
    assert sky.get(sky.jobs.wait(job_id=job_id)) == 103


def test_a_job_group():
    dag = sky.Dag()
    dag.add(local_task("sleep 600", name="helper"))
    dag.add(local_task("true", name="main"))
    dag.set_execution(sky.DagExecution.PARALLEL)
    dag.name, dag.primary_tasks, dag.termination_delay = "pair", ["main"], "0s"
    (job_id,), _ = sky.get(sky.jobs.launch(dag))
    assert sky.get(sky.jobs.wait(job_id=job_id)) == 0


def test_a_job_that_could_run_nowhere():
    with pytest.raises(exceptions.ResourcesUnavailableError):
        sky.get(sky.jobs.launch(sky.Task(run="true", resources={"infra": "local", "accelerators": "H100"})))


def test_a_pool():
    workers = local_task(setup="echo warm >~/model", pool={"workers": 1})
    assert sky.get(sky.jobs.pool_apply(workers, "crew", serve_utils.DEFAULT_UPDATE_MODE)) is None
    ids, _ = sky.get(sky.jobs.launch(sky.Task(run="cat ~/model"), pool="crew", num_jobs=2))
    assert sky.get(sky.jobs.wait(job_id=ids)) == 0 and "warm" in log_of(job_id=ids[1])[1]
    (pool,) = sky.get(sky.jobs.pool_status(None))
    assert (pool["name"], [worker["status"] for worker in pool["replica_info"]]) == ("crew", [sky.serve.ReplicaStatus.READY])
    assert sky.get(sky.jobs.pool_apply(None, "crew", serve_utils.DEFAULT_UPDATE_MODE, workers=0)) is None
    eventually(lambda: sky.get(sky.jobs.pool_status("crew"))[0]["target_num_replicas"] == 0)
    sky.get(sky.jobs.pool_down("crew"))
    assert sky.get(sky.jobs.pool_status(None)) == []


def test_a_service():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    run = f"echo hello >index.html; exec {sys.executable} -m http.server --bind 127.0.0.1 {port}"
    task = sky.Task(run=run, resources={"infra": "local", "ports": port}, service={"readiness_probe": "/", "replicas": 1})
    name, endpoint = sky.get(sky.serve.up(task, "web"))
    (service,) = eventually(lambda: [s for s in sky.get(sky.serve.status("web")) if s["status"] is sky.serve.ServiceStatus.READY])
    assert (name, service["endpoint"], service["active_versions"]) == ("web", endpoint, [1]) and service["uptime"] > 1e9
    assert service["replica_info"][0]["endpoint"].endswith(f":{port}") and sky.serve.token("web") is None
    with urllib.request.urlopen(endpoint, timeout=30) as reply:
        assert reply.read() == b"hello\n"
    out = io.StringIO()
    sky.serve.tail_logs("web", "controller", follow=False, output_stream=out)
    assert out.getvalue()

    assert sky.get(sky.serve.update(task.update_envs({"V": 2}), "web", sky.serve.UpdateMode.BLUE_GREEN)) is None
    assert sky.get(sky.serve.status(None))[0]["version"] == 2
    sky.get(sky.serve.down("web"))
    assert sky.get(sky.serve.status(None)) == []
