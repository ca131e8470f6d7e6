"""`ranvier evaluate`: score a saved model on a labelled table."""

from ranvier.cli import options
from ranvier.cli.terminal import Printer


@options.add_read_options
def evaluate(
    model_file: options.ModelFile,
    file: options.TableFile,
    target: options.Targets = None,
    weight: options.Weight = None,
    group: options.Group = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
    *,
    read_options: options.ReadOptions,
) -> None:
    """Score a saved model on a labelled table."""
    from ranvier.adapters import get_adapter
    from ranvier.cli.labeled_files import score_file
    from ranvier.cli.model_files import load_prediction_model
    from ranvier.cli.scores import show_evaluation

    printer, model = Printer(as_json), load_prediction_model(model_file, threads)
    reader = read_options.with_model_defaults(model).create_batch_reader(file, printer.print_note)
    scores = score_file(model, reader, target or [], weight, group, printer.print_note)
    task = "classification" if get_adapter(model).classes else "regression"
    show_evaluation(printer, task, scores)
    printer.finish()
