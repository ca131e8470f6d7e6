import itertools
import threading
from functools import partial

import pytest

from ranvier import threads
from ranvier.recipe.jobs import JobScheduler, run_jobs

TIMEOUT_SECONDS = 30


def log_steps(log, name, step_count):
    for _ in range(step_count):
        log.append(name)
        yield []
    return name


@pytest.mark.parametrize(("round_robin", "expected"), [(False, "aaabbc"), (True, "abcaba")])
def test_jobs_run_by_priority_or_in_round_robin_order(round_robin, expected):
    log = []
    jobs = [log_steps(log, name, count) for name, count in zip("abc", (3, 2, 1), strict=True)]
    assert run_jobs(jobs, 1, round_robin) == ["a", "b", "c"]
    assert "".join(log) == expected


def test_tasks_run_in_parallel_and_end_before_their_job_resumes():
    barrier, arrivals = threading.Barrier(4, timeout=TIMEOUT_SECONDS), []

    def count_arrivals():
        for _ in range(20):
            yield [lambda: arrivals.append(barrier.wait())] * 4
            assert len(arrivals) % 4 == 0
        return len(arrivals)

    assert run_jobs([count_arrivals()], 4) == [80]


def test_running_tasks_never_exceed_the_thread_count():
    slots, barrier = threading.Semaphore(3), threading.Barrier(3, timeout=TIMEOUT_SECONDS)

    def occupy_slot():
        assert slots.acquire(blocking=False)
        barrier.wait()
        slots.release()

    run_jobs([(tasks for tasks in [[occupy_slot] * 6]) for _ in range(10)], 3)


@pytest.mark.parametrize("thread_count", [1, 3])
def test_task_exception_propagates_and_cancels_other_jobs(thread_count):
    failing = (tasks for tasks in [[partial(int, "x")]])
    endless = (tasks for tasks in iter(list, None))
    with pytest.raises(ValueError, match="invalid literal"):
        run_jobs([failing, endless], thread_count)


def test_leaving_the_context_cancels_background_jobs():
    with JobScheduler(2) as scheduler:
        result = scheduler.submit(tasks for tasks in iter(list, None))
    assert not result.done()


def test_queue_gives_its_idle_threads_to_background_jobs():
    barrier, has_run = threading.Barrier(2, timeout=TIMEOUT_SECONDS), threading.Event()
    thread_counts = []

    def process_item(index, thread_count, cancelled):
        thread_counts.append(thread_count)
        if index < 2:
            barrier.wait()
        else:
            assert has_run.wait(TIMEOUT_SECONDS)

    def wait_for_queue():
        while len(thread_counts) < 3:
            yield []
        has_run.set()

    with JobScheduler(2) as scheduler:
        scheduler.submit(wait_for_queue())
        scheduler.run_foreground(process_item, range(3), 2)
        scheduler.finish()
    assert thread_counts == [1, 1, 1]


def test_one_thread_runs_background_jobs_only_in_finish():
    log = []
    with JobScheduler(1) as scheduler:
        scheduler.submit(lambda: log.append(threading.get_ident()))
        scheduler.run_foreground(lambda item, *_: log.append(item), "ab", 1)
        scheduler.finish()
    assert log == ["a", "b", threading.get_ident()]


@pytest.mark.parametrize(("item_count", "thread_count"), [(1, 1), (3, 2), (3, 8), (0, 4)])
def test_queue_returns_every_thread_that_it_takes(item_count, thread_count):
    changes = []
    threads.run_queue(lambda *_: None, range(item_count), thread_count, changes.append)
    assert sum(changes) == 0
    assert all(total <= 0 for total in itertools.accumulate(changes))


def test_map_parallel_keeps_the_order():
    assert threads.map_parallel(str, range(50), 4) == list(map(str, range(50)))
    assert threads.map_parallel(str, [], 4) == []
