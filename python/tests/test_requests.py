"""Request IDs, and the processes behind them."""

import asyncio
import concurrent.futures
import io
import json
import multiprocessing
import os
import pathlib
import pickle
import signal
import socket

import pytest
from conftest import command, eventually, local_task, python

import sky
from aloft import _gateway
from sky import exceptions, skypilot_config
from sky.client import sdk_async


def is_running(pid):
    try:
        os.kill(pid, 0)
        return "zombie" not in pathlib.Path(f"/proc/{pid}/status").read_text()
    except (ProcessLookupError, FileNotFoundError):
        return False


def private_server():
    return json.loads((pathlib.Path.home() / ".aloft/server/private.json").read_text())["pid"]


def test_work_goes_on_and_ids_travel(cluster):
    launch, status, failure, gateway = python(
        """
import os, sky, aloft._gateway as g
print(sky.exec(sky.Task(run="echo unattended"), "shared"), sky.status("shared"), sky.queue("absent"))
print(g._gateways._current.process.pid, flush=True)
os._exit(0)
"""
    ).split()
    eventually(lambda: not is_running(int(gateway)))
    job_id, handle = sky.get(launch)
    assert handle.cluster_name == cluster and sky.tail_logs(cluster, job_id) == 0
    assert [record.name for record in sky.get(status)] == [cluster]
    with pytest.raises(exceptions.ClusterDoesNotExist):
        sky.get(failure)

    (record,) = sky.api_status([launch])
    assert (record.name, record.status, record.cluster_name) == ("clusters/exec", "SUCCEEDED", cluster)
    assert record.created_at <= record.finished_at
    (pathlib.Path.home() / ".aloft/requests" / launch).unlink()  # as on another machine
    assert sky.stream_and_get(launch[:13]) == sky.stream_and_get() == (job_id, handle)
    assert sky.stream_and_get(launch, follow=False) is None
    for unknown in ("0" * 36, "../config.yaml"):
        with pytest.raises(exceptions.ClientError):
            sky.stream_and_get(unknown)

    request = sky.status(cluster)
    sky.get(request).clear()
    assert sky.get(request) == sky.get(pickle.loads(pickle.dumps(request))) != []


def test_a_failed_launch_that_nobody_waits_for_is_reported():
    program = """
import logging, sys, sky
logging.basicConfig(stream=sys.stdout)
task = sky.Task(run="true", resources={"infra": "local", "accelerators": "H100:8"})
sky.jobs.launch(task)
try:
    sky.get(str(sky.launch(task)))
except sky.exceptions.ResourcesUnavailableError:
    pass
"""
    assert python(program).count("started nothing: no infrastructure can run this task") == 1


def test_the_start_of_an_id_cancels_only_if_it_is_one_requests(cluster):
    starts = [sky.autostop(cluster, -1)[0] for _ in range(17)]  # two of them have the same of sixteen digits
    with pytest.raises(exceptions.ClientError, match="several"):
        sky.get(sky.api_cancel(max(starts, key=starts.count)))
    assert sky.api_status([], all_status=True) == []


def test_a_git_that_fails_is_a_command_error():
    with pytest.raises(exceptions.CommandError) as caught:
        sky.get(sky.launch(local_task("true", workdir={"url": "https://127.0.0.1:1/repository"}), "git"))
    assert pickle.loads(pickle.dumps(caught.value)).returncode == 128


def test_the_servers_come_back(cluster):
    for end in (lambda: command("api", "stop"), lambda: os.kill(private_server(), signal.SIGKILL)):
        request = sky.exec(sky.Task(run="true"), cluster)
        result = sky.get(request)
        server = private_server()
        end()
        eventually(lambda server=server: not is_running(server))
        assert sky.get(request) == result and private_server() != server
    gateway = _gateway._gateways._current.process
    gateway.kill()
    gateway.wait()
    assert sky.core.status(cluster)


def test_the_callers_folder_and_environment_count(cluster, tmp_path, monkeypatch):
    waiting, _ = sky.get(sky.exec(sky.Task(run=f"echo a; until [ -e {tmp_path}/go ]; do sleep 0.05; done"), cluster))
    pieces = sky.tail_logs(cluster, waiting, True, preload_content=False)
    next(pieces)
    server, old = private_server(), _gateway._gateways._current.process

    (tmp_path / ".sky.yaml").write_text("allowed_clouds: [kubernetes]")
    monkeypatch.chdir(tmp_path)
    assert skypilot_config.get_nested(("allowed_clouds",), None) == ["kubernetes"]
    with pytest.raises(exceptions.ResourcesUnavailableError, match="allowed_clouds"):
        sky.get(sky.launch(local_task(), "other"))

    monkeypatch.setenv("TZ", "Pacific/Auckland")
    with skypilot_config.override_skypilot_config({"allowed_clouds": ["local"]}):
        job_id, _ = sky.get(sky.launch(local_task("echo zone $TZ"), "other"))
    out = io.StringIO()
    assert sky.tail_logs("other", job_id, output_stream=out) == 0 and "zone Pacific/Auckland" in out.getvalue()
    assert private_server() == server
    (tmp_path / ".sky.yaml").unlink()
    sky.core.down("other")

    # The first gateway lasts as long as its stream.
    (tmp_path / "go").touch()
    assert list(pieces)[-1] is None
    assert old.wait(timeout=30) == 0


def test_many_threads(cluster):
    def work(index):
        job_id, _ = sky.get(sky.exec(sky.Task(run=f"echo mark-{index}-"), cluster))
        out = io.StringIO()
        assert sky.tail_logs(cluster, job_id, output_stream=out) == 0 and sky.core.status(cluster)
        return out.getvalue()

    with concurrent.futures.ThreadPoolExecutor(12) as pool:
        assert all(f"mark-{index}-" in log for index, log in enumerate(pool.map(work, range(12))))


def names_in_child(queue):
    queue.put((_gateway._gateways._current, [record.name for record in sky.core.status("shared")]))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_gets_its_own_gateway(cluster):
    sky.core.status()
    context = multiprocessing.get_context("fork")
    queue = context.SimpleQueue()
    child = context.Process(target=names_in_child, args=(queue,))
    child.start()
    child.join(60)
    assert child.exitcode == 0 and queue.get() == (None, [cluster])
    queue.close()
    assert sky.core.status(cluster)


def test_coroutines(cluster, capsys):
    async def main():
        slow, _ = await sdk_async.exec(sky.Task(run="sleep 600"), cluster, stream_logs=None)
        assert capsys.readouterr().out == ""
        following = asyncio.ensure_future(sdk_async.tail_logs(cluster, slow, True))
        lists = await asyncio.gather(*(sdk_async.status([cluster]) for _ in range(8)))
        assert {records[0].name for records in lists} == {cluster}
        following.cancel()
        await asyncio.wait([following])
        eventually(lambda: not _gateway._gateways._current.busy)
        await sdk_async.cancel(cluster, job_ids=[slow])
        with pytest.raises(exceptions.ClusterDoesNotExist):
            await sdk_async.down("absent")

    asyncio.run(main())


def test_a_server_that_is_not_there(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("SKYPILOT_API_SERVER_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(exceptions.ApiServerAuthenticationError):
            sky.status()
        monkeypatch.setenv("SKYPILOT_SERVICE_ACCOUNT_TOKEN", "anything")
        for call in (sky.status, sky.api_info):
            with pytest.raises(exceptions.ApiServerConnectionError):
                call()


def test_who_and_where():
    info = sky.api_info()
    assert (info.status, info["api_version"], info.user.name, info.user.workspace) == ("healthy", "1", "tester", "default")
    assert sky.server.common.is_api_server_local() and sky.server.common.get_server_url().startswith("http://127.0.0.1:")
    assert sky.get(sky.check(["local"])) == {"Local": True}
