"""Process-level behavior of training: signals, terminals, forks, threads and FPU flags."""

import contextlib
import json
import os
import sys

import numpy as np
import pytest
from reference import make_network_and_data

import ranvier as rv

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")

INTERRUPT_SCRIPT = """
    import json, signal, threading, time, warnings
    import numpy as np
    import ranvier as rv
    from reference import flatten_parameters, make_network_and_data

    def interrupt_when_busy():
        start = time.process_time()
        while time.process_time() - start < 0.6:
            time.sleep(0.01)
        signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    net, X, y = make_network_and_data({sizes}, {rows}, dtype="float32")
    rv.train(net, X[:1500], y[:1500], epochs=1, batch_size={batch_size}, threads={threads})
    before = flatten_parameters(net)
    threading.Thread(target=interrupt_when_busy).start()
    with warnings.catch_warnings(record=True) as caught:
        history = rv.train(net, X, y, epochs=10**12, batch_size={batch_size}, threads={threads})
    print(json.dumps(dict(
        reason=history.stop_reason,
        warnings=[str(warning.message) for warning in caught],
        steps=history.steps,
        changed=bool((flatten_parameters(net) != before).any()),
        finite=bool(np.isfinite(net(X[:10])).all()),
        next_reason=rv.train(net, X[:100], y[:100], epochs=1).stop_reason,
    )))
"""


def run_interrupted_training(python, **options):
    report = json.loads(python.run(INTERRUPT_SCRIPT.format(**options)).stdout)
    assert (report["reason"], report["finite"], report["next_reason"]) == (
        "interrupted",
        True,
        "epochs",
    )
    assert "interrupted" in report["warnings"][0]
    return report


@pytest.mark.parametrize("threads", [1, 2])
def test_keyboard_interrupt_keeps_trained_weights(threads, python):
    report = run_interrupted_training(
        python, sizes=[32, 128, 1], rows=2000, batch_size=128, threads=threads
    )
    assert report["steps"] > 0
    assert report["changed"]


@pytest.mark.parametrize("threads", [1, 2])
def test_keyboard_interrupt_aborts_very_large_step(threads, python):
    sizes = [1, 1024, 1024, 1]
    report = run_interrupted_training(
        python, sizes=sizes, rows=2_000_000, batch_size=None, threads=threads
    )
    assert report["steps"] == 0
    assert not report["changed"]


def test_keyboard_interrupt_stops_multithreaded_prediction(python):
    python.run("""
        import faulthandler, signal, threading, time
        import numpy as np
        import ranvier as rv

        def interrupt_when_busy():
            start = time.process_time()
            while time.process_time() - start < 0.6:
                time.sleep(0.01)
            faulthandler.dump_traceback_later(15, exit=True)
            signal.raise_signal(signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        net, X = rv.Network([1, 1024, 1024, 1]), np.ones((30_000_000, 1), "float32")
        before = net(X[:100], threads=2)
        threading.Thread(target=interrupt_when_busy).start()
        try:
            net(X, threads=2)
        except KeyboardInterrupt:
            assert (net(X[:100], threads=2) == before).all()
        else:
            raise AssertionError("the interrupt was lost")
    """)


# Scaling time.monotonic makes a short run exceed the progress bar's delay.
PROGRESS_SCRIPT = """
    import time
    import ranvier as rv
    from reference import make_network_and_data

    monotonic = time.monotonic
    time.monotonic = lambda: monotonic() * {clock_speed}
    net, X, y = make_network_and_data([3, 8, 1], 64)
    rv.train(net, X, y, epochs=20_000, batch_size=16, progress={progress})
"""


def capture_terminal_output(python, code):
    master_fd, slave_fd = os.openpty()
    process = python.start(code, stderr=slave_fd, TERM="xterm", COLUMNS=100)
    os.close(slave_fd)
    output = b""
    with contextlib.suppress(OSError):  # Linux raises EIO once the child closes the pty.
        while chunk := os.read(master_fd, 4096):
            output += chunk
    os.close(master_fd)
    assert python.finish(process).stdout == ""
    return output.decode()


@posix_only
def test_progress_bar_appears_in_terminal_and_restores_cursor(python):
    output = capture_terminal_output(
        python, PROGRESS_SCRIPT.format(clock_speed=10_000, progress=True)
    )
    assert all(part in output for part in ("epoch", "loss", "%"))
    assert output.rfind("\x1b[?25h") > output.rfind("\x1b[?25l")


@posix_only
@pytest.mark.parametrize(
    ("clock_speed", "progress"), [(0, True), (10_000, False)], ids=["short", "off"]
)
def test_progress_bar_is_hidden_for_short_run_or_when_disabled(clock_speed, progress, python):
    assert "epoch" not in capture_terminal_output(
        python, PROGRESS_SCRIPT.format(clock_speed=clock_speed, progress=progress)
    )


def test_progress_bar_is_hidden_when_stderr_is_piped(python):
    result = python.run(PROGRESS_SCRIPT.format(clock_speed=10_000, progress=True))
    assert "epoch" not in result.stdout + result.stderr


THREADING_PREAMBLE = """
    import os, signal, threading
    import ranvier as rv
    from reference import flatten_parameters, make_network_and_data

    def train_to_bytes(threads=2, epochs=2):
        net, X, y = make_network_and_data([97, 301, 203, 10], 400, dtype="float32")
        rv.train(net, X, y, epochs=epochs, batch_size=200, threads=threads, seed=0)
        return flatten_parameters(net).tobytes()
"""


def test_threads_are_started_only_when_allowed_and_useful(python):
    code = """
    for options in ({"threads": 1}, {"threads": None}):
        train_to_bytes(**options)
        print(threading.active_count())
    rv.train(*make_network_and_data([2, 4, 1], 32), threads=5)
    print(threading.active_count())
    train_to_bytes(threads=5)
    print(threading.active_count() >= 5)
    """
    assert python.run(THREADING_PREAMBLE + code, OMP_NUM_THREADS=1).stdout.split() == [
        *"111",
        "True",
    ]


@posix_only
def test_training_works_in_a_child_forked_while_another_thread_trains(python):
    code = """
    expected = train_to_bytes()
    background_thread = threading.Thread(target=train_to_bytes, kwargs={"epochs": 100})
    background_thread.start()
    for _ in range(3):
        if not (child := os.fork()):
            signal.alarm(120)
            os._exit(0 if train_to_bytes() == expected and threading.active_count() > 1 else 1)
        assert os.waitpid(child, 0)[1] == 0
    background_thread.join()
    assert train_to_bytes() == expected
    """
    python.run(THREADING_PREAMBLE + code)


@posix_only
def test_child_forked_during_code_loading_inherits_no_lock(python):
    python.run("""
        import os, queue, signal, threading
        import ranvier as rv
        from ranvier.simd import compiler
        from reference import make_network_and_data

        def load_after_fork(*arguments, load=compiler.load, **options):
            if threading.current_thread() is training_thread:
                fork_requests.put(forked := threading.Event())
                forked.wait(1)
            return load(*arguments, **options)

        def train_copy():
            try:
                rv.train(net.copy(), X, y)
            finally:
                fork_requests.put(None)

        net, X, y = make_network_and_data([3, 2], 4, dtype="float32")
        fork_requests, training_thread = queue.Queue(), threading.Thread(target=train_copy)
        compiler.load = load_after_fork
        training_thread.start()
        exit_statuses = []
        for forked in iter(fork_requests.get, None):
            if not (child := os.fork()):
                signal.alarm(20)
                os._exit(0 if net(X).shape == (4, 2) else 1)
            forked.set()
            exit_statuses.append(os.waitpid(child, 0)[1])
        assert set(exit_statuses) == {0}, exit_statuses
    """)


def test_thread_can_train_after_main_thread_exits(python):
    code = """
    def train_after_main_thread():
        threading.main_thread().join()
        print(train_to_bytes() == expected)

    expected = train_to_bytes()
    threading.Thread(target=train_after_main_thread).start()
    """
    result = python.run(THREADING_PREAMBLE + code)
    assert result.stdout == "True\n", result.stderr


def test_training_in_daemon_thread_does_not_block_exit(python):
    code = """
    import faulthandler, time

    train_to_bytes()
    threading.Thread(target=train_to_bytes, kwargs={"epochs": 10**12}, daemon=True).start()
    start = time.process_time()
    while time.process_time() - start < 0.3:
        time.sleep(0.01)
    faulthandler.dump_traceback_later(15, exit=True)
    """
    python.run(THREADING_PREAMBLE + code)


def are_subnormals_preserved():
    smallest = np.array([1], np.uint32).view(np.float32)
    return bool((smallest * np.float32(2)).view(np.uint32)[0])


def run_all_code_paths():
    net, X, y = make_network_and_data([64, 128, 2], 200, dtype="float32")
    for threads in (1, 2):
        rv.train(net, X, y, epochs=2, threads=threads)
        rv.train(net, X, y, target_loss=1e9, threads=threads)
    net.gradients(X, y)
    net(X)
    with pytest.warns(rv.DivergenceWarning):
        rv.train(net, X, y, learning_rate=1e30)


def test_training_restores_subnormal_mode():
    run_all_code_paths()
    assert are_subnormals_preserved()


def test_training_preserves_flush_to_zero_mode(torch):
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush")
    try:
        rv.train(*make_network_and_data([2, 1], 4), threads=1)
        assert not are_subnormals_preserved()
    finally:
        torch.set_flush_denormal(False)


def test_training_flushes_subnormals_to_zero():
    net = rv.Network([1, 1])
    net.weights[0] = [[0]]
    rv.train(net, [1e-20], [1e-20], optimizer="sgd", learning_rate=1, epochs=1)
    assert net.biases[0] == np.float32(2e-20)
    assert net.weights[0] == 0


def test_prediction_after_training_keeps_subnormal_numbers_on_every_thread():
    run_all_code_paths()
    net = rv.Network([256, 256])
    net.weights[0] = np.eye(256)
    for _ in range(30):  # Repeat to reach every pool thread, including training's workers.
        assert net(np.full((2000, 256), 1e-40), threads=5).all()


def test_training_steps_make_no_python_calls():
    """test_lowering checks separately that the machine code of a step does not allocate."""
    net, X, y = make_network_and_data([2, 4, 1], 100_000)
    rv.train(net, X, y, epochs=1, batch_size=1)  # Loads the kernels for this row count.
    events = []
    sys.setprofile(lambda *event: events.append(event[1]))
    try:
        history = rv.train(net, X, y, epochs=3, batch_size=1)
    finally:
        sys.setprofile(None)
    assert history.steps == 300_000
    assert len(events) < history.steps / 10
