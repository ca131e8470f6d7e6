"""Large arrays are partitioned among threads, with identical results."""

import os
import re
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ranvier import threads
from ranvier.activations import linear, log_softmax, softmax, tanh
from ranvier.activations.worker_wakeup import WakeupPolicy
from ranvier.simd import compiler
from ranvier.simd.arrays import work_queue
from ranvier.simd.arrays.dispatcher import generate_dispatcher_ir
from ranvier.simd.target import Target
from ranvier.simd.work_stealing import allocate_control_block


@pytest.fixture
def set_thread_count(monkeypatch):
    """Return a setter of the available thread count, and make every call wake the workers."""
    monkeypatch.setattr("ranvier.activations.worker_wakeup._MAX_GAP_SECONDS", -1)
    monkeypatch.setattr("ranvier.activations.worker_wakeup._MIN_WAKEUP_COST", 0)
    tanh(np.ones(100_000))
    return lambda thread_count: monkeypatch.setattr(
        threads, "count_available_threads", lambda: thread_count
    )


@pytest.mark.parametrize("thread_count", [2, 3, 7])
@pytest.mark.parametrize("shape", [(300_007,), (2, 100_001), (40_001, 3), (37, 50, 91)])
def test_results_are_independent_of_thread_count(set_thread_count, rng, thread_count, shape):
    x, gradient = rng.normal(size=(2, *shape)).astype("float32")

    def compute_results():
        values = [softmax(x, axis) for axis in range(x.ndim)]
        return [tanh(x), log_softmax.vjp(x, gradient), *values]

    set_thread_count(1)
    expected = compute_results()
    set_thread_count(thread_count)
    assert_array_equal(compute_results(), expected)


def test_concurrent_callers_process_each_element_once(set_thread_count):
    def increment_repeatedly(size):
        x = np.zeros(size, "float32")
        for _ in range(300):
            linear(x, out=x, b=1)
        return set(np.unique(x))

    set_thread_count(4)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(increment_repeatedly, [40_000, 70_001, 150_000])) == [{300}] * 3


def test_workers_start_for_large_call_or_burst(monkeypatch):
    now, started = 1.0, []
    monkeypatch.setattr("ranvier.activations.worker_wakeup.time.perf_counter", lambda: now)
    group = threads.WorkerGroup(allocate_control_block(1), run_worker=None)
    monkeypatch.setattr("ranvier.activations.worker_wakeup._get_worker_group", lambda: group)
    monkeypatch.setattr(threads, "_GENERATION_NANOSECONDS", 10**15)
    monkeypatch.setattr(threads, "count_available_threads", lambda: 3)
    monkeypatch.setattr(
        threads, "try_submit", lambda _, index, __: started.append(index) or Future()
    )
    acquire_workers = WakeupPolicy().acquire_workers
    assert [acquire_workers(12) for _ in range(4)] == [1, 1, 3, 3]
    now += 1
    assert [acquire_workers(12), acquire_workers(100), acquire_workers(2)] == [1, 3, 2]
    assert started == [1, 2]


def test_interrupt_during_worker_startup_propagates(set_thread_count, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(threads, "count_available_threads", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tanh(np.ones(100_000))


def test_omp_num_threads_is_respected(python):
    program = """
        import threading, numpy as np
        from ranvier.activations import relu
        assert relu(np.ones(1_000_000)).all() and threading.active_count() == 1
    """
    python.run(program, OMP_NUM_THREADS=1)


def test_interpreter_exits_while_daemon_thread_keeps_workers_busy(python):
    python.run("""
        import threading, numpy as np
        from ranvier import threads
        from ranvier.activations import relu
        from ranvier.simd.arrays import work_queue

        threads.count_available_threads = lambda: 2
        work_queue._LoopScheduler.max_spin_count = 2**62  # Workers never exit for being idle.
        x, started = np.ones(1_000_000), threading.Event()

        def run_forever():
            while True:
                relu(x, out=x)
                started.set()

        threading.Thread(target=run_forever, daemon=True).start()
        started.wait()
    """)


def test_scheduler_compiles_to_acquire_release_instructions_on_arm():
    target = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon,+lse")

    def get_atomic_instructions(source):
        assembly = compiler.generate_assembly(source, target)
        return set(re.findall(r"\b(?:ldap?r|stlr|cas|ldadd)\w*", assembly.replace("ldapr", "ldar")))

    worker = get_atomic_instructions(work_queue.generate_worker_ir(target))
    coordinator = get_atomic_instructions(generate_dispatcher_ir(target))
    assert worker == {"ldar", "casal", "ldaddal"}
    assert coordinator == {"ldar", "stlr", "casal", "ldaddal"}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_parallel_calls_work_after_fork_and_at_exit(python):
    process = python.run("""
        import atexit, os, numpy as np
        from ranvier.activations import relu
        x = np.ones(1_000_000)
        relu(x)
        if os.fork() == 0:
            os._exit(int(relu(x).sum() != len(x)))
        assert os.wait()[1] == 0
        atexit.register(lambda: print(relu(x).sum()))
    """)
    assert process.stdout == "1000000.0\n"
