"""Order, spreading, and how much is read ahead."""

import itertools
import time

import pytest
import work
from mapping import QUICK, eventually
from mapping import jobs as jobs

from aloft._map import ledger
from aloft._map.node import pickles
from aloft._map.node.process import share_of_gpus
from aloft.exceptions import UnsendableError


def test_results_come_in_order_from_processes_that_load_once_and_may_print(jobs):
    squares, loads, inputs = zip(*jobs.map(work.noisy, range(500), workers=2))
    assert squares == tuple(n * n for n in range(500))
    assert len(set(loads)) <= 2
    assert set(inputs) == {""}
    assert sum(job.log.read_text().count("printed") for job in jobs.all) == 500
    eventually(lambda: not jobs.running())
    assert not list((jobs.home / ".aloft-map").glob("*/attach"))


def test_slow_items_run_side_by_side_each_with_its_own_gpus(jobs):
    jobs.env["CUDA_VISIBLE_DEVICES"] = "4,5,6,7"
    assert sorted(jobs.map(work.meet, [("all", 4)] * 4, workers=8, processes=2)) == ["4,5", "4,5", "6,7", "6,7"]
    assert len(jobs.all) == 2, "it launched workers for which there was no item"


@pytest.mark.parametrize(
    ("devices", "processes", "shares"), [("0", 2, ["0", "0"]), ("012", 2, ["0", "12"]), ("01", 4, ["0", "0", "1", "1"])]
)
def test_gpus_that_do_not_divide_evenly(devices, processes, shares):
    assert ["".join(share_of_gpus(list(devices), rank, processes)) for rank in range(processes)] == shares


def test_items_behind_a_slow_one_move_to_another_worker(jobs):
    # Item 300 lasts until the last item has run, and some that were sent ahead lie behind it.
    items = [*range(300), "399", *range(301, 400)]
    results = jobs.map(work.block, items, workers=2)
    assert list(itertools.islice(results, 301))[-1] == "399"
    assert list(results) == items[301:]
    assert {(jobs.home / str(n)).read_text() for n in range(301, 400)} == {"."}


def test_an_endless_iterable_is_read_only_so_far_ahead_and_closing_ends_the_workers(jobs, monkeypatch):
    monkeypatch.setattr(ledger, "READ_AHEAD", 50)
    counter = itertools.count()
    results = jobs.map(work.later, counter)
    assert list(itertools.islice(results, 100)) == list(range(100))
    time.sleep(0.2)
    del results
    assert jobs.is_closed
    assert next(counter) <= 150


def test_a_result_does_not_wait_for_the_next_item(jobs):
    answered = []

    def items():
        for number in range(3):
            yield number
            eventually(lambda number=number: number in answered)
        raise OSError("the source broke")

    with pytest.raises(OSError, match="the source broke"):
        for result in jobs.map(work.echo, items()):
            answered.append(result)
    assert answered == [0, 1, 2]


def test_large_items_and_one_over_the_limit(jobs, monkeypatch):
    monkeypatch.setattr(pickles, "MAX_PICKLE", 8 << 20)
    monkeypatch.setattr(ledger, "MAX_BYTES", 1 << 20)
    large = bytes(range(256)) * 20_000
    first, second, third, fourth = jobs.map(work.echo, [large, bytes(9 << 20), large, None], return_exceptions=True)
    assert first == third == large
    assert fourth is None
    assert isinstance(second, UnsendableError)
    assert "item 1 cannot be sent to the workers: it pickles to 9 MiB, and the limit is 8 MiB" in str(second)


def test_nothing_is_launched_for_no_item_or_a_bad_first_one(jobs):
    assert list(jobs.map(work.echo, [])) == []
    with pytest.raises(UnsendableError, match="item 0 cannot be sent"):
        list(jobs.map(work.echo, [lambda: 0, 1]))
    assert not jobs.all


def test_workers_leave_a_caller_that_has_stopped_asking_and_return_when_it_asks(jobs):
    results = jobs.map(work.echo, itertools.count(), timing=QUICK._replace(idle=0.1))
    assert next(results) == 0
    eventually(lambda: not jobs.running())
    assert jobs.all[0].state().status == "SUCCEEDED"
    taken = [0]
    while len(jobs.all) == 1:
        taken.append(next(results))
    assert taken == list(range(len(taken)))
    results.close()
