import json
import textwrap
from pathlib import Path

import numpy as np
import pytest

import ranvier as rv
from ranvier.formats.checkpoint import FileCheckpointStore
from ranvier.recipe import checkpoint
from ranvier.training import TrainingSession

TRAIN = "sales.csv", "--target", "amount", "--no-report", "-o", "model", "--json"
CHECKPOINT = "--checkpoint", "state"
IN_MEMORY = "--effort", "fast"
DISTILLED = "--effort", "default"
STREAMED = "--stream", "--hidden", "16", "--epochs", "4"


@pytest.fixture(autouse=True)
def write_table(sales, ranvier, monkeypatch):
    sales[::2].write_csv("sales.csv")
    monkeypatch.setattr(checkpoint, "MAX_WRITE_TIME_FRACTION", np.inf)


def run_interrupted(ranvier, *arguments, write_count):
    """Raise KeyboardInterrupt after write number ``write_count`` of the checkpoint."""
    remaining, original_write = iter(range(write_count - 1)), FileCheckpointStore.write

    def write(self):
        original_write(self)
        if next(remaining, None) is None:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FileCheckpointStore, "write", write)
        assert ranvier(*arguments)[0] == 130


def read_results(cli_result, sales):
    status, output, error = cli_result
    assert status == 0, error
    return json.loads(output)["scores"], rv.load("model").predict(sales).tolist()


@pytest.mark.usefixtures("small_limits", "minimal_training")
@pytest.mark.parametrize(
    ("options", "write_count"), [(DISTILLED, 3), (IN_MEMORY, 11), (STREAMED, 4)]
)
def test_resumed_run_skips_finished_work_and_gives_same_result(
    ranvier, sales, options, write_count, monkeypatch
):
    if options != STREAMED:
        sales[::10].write_csv("sales.csv")
    sessions, run_epochs = [], TrainingSession.run_epochs
    monkeypatch.setattr(
        TrainingSession, "run_epochs", lambda self: sessions.append(1) or run_epochs(self)
    )
    expected, full_count = read_results(ranvier(*TRAIN, *options), sales), len(sessions)
    run_interrupted(ranvier, *TRAIN, *options, *CHECKPOINT, write_count=write_count)
    sessions.clear()
    assert (
        read_results(ranvier(*TRAIN, *options, *CHECKPOINT, "--resume", "--threads", 1), sales)
        == expected
    )
    assert 0 < len(sessions) <= full_count - write_count
    assert not Path("state").exists()
    assert rv.load("model").ensemble_.is_distilled == (options == DISTILLED)


@pytest.mark.parametrize("options", [IN_MEMORY, STREAMED])
def test_killed_driver_resumes_to_the_same_result(client, dask_config, ranvier, sales, options):
    sales[:: 20 if options == IN_MEMORY else 2].write_csv("sales.csv")
    command = [*TRAIN, *options, "--cluster", client.scheduler.address]
    code = f"""
        import os
        from ranvier.cli import main
        from ranvier.formats.checkpoint import FileCheckpointStore

        os.chdir({str(Path.cwd())!r})
        original_write = FileCheckpointStore.write
        FileCheckpointStore.write = lambda self: original_write(self) or os._exit(9)
        main({["train", *command, *CHECKPOINT]})
    """
    # The fork server has already imported the libraries that a new interpreter would.
    driver = dask_config.Process(target=exec, args=(textwrap.dedent(code), {}))
    driver.start()
    driver.join()
    assert driver.exitcode == 9
    expected = read_results(ranvier(*command), sales)
    resumed = ranvier(*command, *CHECKPOINT, "--resume")
    assert "Resuming from state" in resumed[1]
    assert read_results(resumed, sales) == expected


@pytest.mark.usefixtures("minimal_training")
def test_mismatched_checkpoint_is_rejected_and_preserved(ranvier, sales):
    sales[::10].write_csv("sales.csv")
    run_interrupted(ranvier, *TRAIN, *IN_MEMORY, *CHECKPOINT, write_count=1)
    content = Path("state").read_bytes()
    assert "Add --resume" in ranvier(*TRAIN, *IN_MEMORY, *CHECKPOINT)[2]
    assert "another --seed" in ranvier(*TRAIN, *IN_MEMORY, *CHECKPOINT, "--resume", "--seed", 1)[2]
    sales[1::10].write_csv("sales.csv")
    assert "other data" in ranvier(*TRAIN, *IN_MEMORY, *CHECKPOINT, "--resume")[2]
    assert Path("state").read_bytes() == content
    Path("state").write_bytes(content[:-99])
    assert "damaged" in ranvier(*TRAIN, *IN_MEMORY, *CHECKPOINT, "--resume")[2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--resume", "needs the --checkpoint"),
        ("--checkpoint model", "also an input or output"),
        ("--checkpoint sales.csv --resume", "input"),
        ("--checkpoint state --time-limit 9", "--time-limit"),
    ],
)
def test_invalid_checkpoint_options_are_rejected(ranvier, options, message):
    status, _, error = ranvier(*TRAIN, *options.split())
    assert (status, message in error) == (1, True)
