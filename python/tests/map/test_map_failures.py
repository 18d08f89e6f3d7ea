"""Items that fail, workers that are lost, and jobs that never work."""

import itertools
import pickle
import subprocess
import threading
import time

import pytest
import work
from mapping import QUICK, eventually
from mapping import jobs as jobs

from aloft._map import bootstrap, ledger
from aloft.exceptions import MapError, RemoteError, WorkerCrashedError


def test_an_exception_is_raised_in_order_with_its_class_and_traceback(jobs):
    results = jobs.map(work.misbehave, ["flaky", "fine", "key", "never"])
    assert [next(results), next(results)] == ["flaky", "fine"]
    with pytest.raises(KeyError, match="missing") as caught:
        next(results)
    remote = str(caught.value.__cause__)
    assert remote.startswith("item 2, in job 1")
    assert 'in misbehave\n    return {}["missing"]' in remote
    assert "runner.py" not in remote
    assert (jobs.home / "key").read_text() == "..."
    assert jobs.is_closed


def test_each_bad_item_fails_by_itself(jobs):
    items = ["picky", "local", "exit", "stop", "unpicklable", "segfault", "oom once", "fine"]
    got = dict(zip(items, jobs.map(work.misbehave, items, retries=1, return_exceptions=True)))
    assert (type(got["picky"]), str(got["picky"]), got["picky"].hint) == (work.PickyError, "code 7", "look")
    assert [(type(got[how]), str(got[how])) for how in ("local", "exit", "stop")] == [
        (RemoteError, "nowhere.Elsewhere: gone"),
        (RemoteError, "SystemExit: 3"),
        (RemoteError, "StopIteration"),
    ]
    assert isinstance(got["unpicklable"], pickle.PicklingError)
    assert isinstance(got["segfault"], WorkerCrashedError)
    assert "item 5 ended its process, which was killed by SIGSEGV" in str(got["segfault"])
    assert (jobs.home / "segfault").read_text() == ".."
    assert (got["oom once"], got["fine"]) == ("oom once", "fine")
    assert len(jobs.all) == 1


def test_a_lost_machine_uses_no_retry_but_an_item_that_always_loses_one_fails(jobs):
    items = [*["a"] * 20, "node", *["b"] * 20]
    results = list(jobs.map(work.misbehave, items, retries=0, return_exceptions=True))
    poisonous = results.pop(20)
    assert results == ["a"] * 20 + ["b"] * 20
    assert isinstance(poisonous, WorkerCrashedError)
    assert "item 20 was on 3 workers that were lost" in str(poisonous)


def test_an_item_that_loses_its_machine_twice_runs_alone():
    book = ledger.Ledger(processes=1, retries=2, stop_at_failure=False, patience=60)
    book.add(b"first")
    book.add(b"second")
    for _ in range(2):
        book.lose(book.take(alone=False).index, 1)
    assert [book.take(alone=False).data, book.take(alone=False), book.take(alone=True).data] == [b"second", None, b"first"]


def test_a_broken_connection_does_not_restart_a_running_item(jobs):
    dials = jobs.home / "dials"
    jobs.dial_prefix = f"echo $$ >>{dials}; "

    def cut():
        eventually((jobs.home / "began go").exists)
        subprocess.run(["sh", "-c", f"kill $(tail -n 1 {dials})"], check=True)
        eventually(lambda: len(dials.read_text().split()) > 1)
        (jobs.home / "go").touch()

    threading.Thread(target=cut).start()
    assert list(jobs.map(work.block, ["go", 1])) == ["go", 1]
    assert (jobs.home / "began go").read_text() == "."


def test_a_worker_that_stays_cut_off_is_replaced(jobs):
    jobs.dial_prefix = f"[ -e {jobs.home}/cut ] && exit; echo $$ >{jobs.home}/dial; "

    def cut():
        eventually((jobs.home / "began go").exists)
        subprocess.run(["sh", "-c", "touch cut; kill $(cat dial)"], cwd=jobs.home, check=True)
        eventually(lambda: jobs.all[0].is_cancelled)
        (jobs.home / "cut").rename(jobs.home / "go")

    threading.Thread(target=cut).start()
    assert list(jobs.map(work.block, ["go"], timing=QUICK._replace(unreachable=0.1))) == ["go"]
    assert (jobs.home / "began go").read_text() == ".."


def test_a_connection_that_stays_silent_is_dialled_again(jobs):
    jobs.dial_prefix = f"mkdir {jobs.home}/dialled 2>/dev/null && exec sleep 600; "
    assert list(jobs.map(work.echo, [1], timing=QUICK._replace(silence=1))) == [1]


def test_a_worker_gives_way_to_a_job_that_waits_for_its_pool(jobs):
    results = jobs.map(work.echo, itertools.count(), timing=QUICK._replace(turn=0))
    taken = [next(results)]
    jobs.waiting = 1
    while len(jobs.all) == 1:
        taken.append(next(results))
        jobs.waiting = jobs.running()
        time.sleep(0.002)
    results.close()
    assert taken == list(range(len(taken)))
    eventually(lambda: jobs.all[0].state().status == "SUCCEEDED")


def test_a_worker_whose_client_is_gone_ends_by_itself(jobs):
    jobs.script = bootstrap.run_script("test", jobs.bare_python(), 1, patience=0.1)
    jobs.launch(1)
    eventually(lambda: jobs.all[0].state().status == "SUCCEEDED")
    assert "has been silent" in jobs.log_tail(1)


def test_workers_that_cannot_be_reached_are_not_launched_for_ever(jobs):
    jobs.dial_prefix = "echo entry is forbidden >&2; exit 1; "
    with pytest.raises(MapError, match="job 2 ran, but could not be reached: entry is forbidden"):
        list(jobs.map(work.echo, [1], timing=QUICK._replace(patience=0.1)))


def test_a_job_that_fails_shows_its_output(jobs):
    with pytest.raises(MapError, match=r"job 1 ended as FAILED: .*no-such-python"):
        list(jobs.map(work.echo, [1], python="no-such-python"))


def test_cancelling_the_jobs_ends_the_map(jobs):
    results = jobs.map(work.block, [0, "never"])
    assert next(results) == 0
    jobs.cancel([1])
    with pytest.raises(MapError, match="job 1 was cancelled"):
        next(results)


def test_a_refused_launch_is_raised_as_it_is(jobs, monkeypatch):
    def refuse(count):
        raise PermissionError("over your limit")

    monkeypatch.setattr(jobs, "launch", refuse)
    with pytest.raises(PermissionError, match="over your limit"):
        list(jobs.map(work.echo, [1]))
