"""`Network.summary`, and the ``plot`` methods of networks, histories and activations."""

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import ranvier as rv
from ranvier import activations as act
from ranvier.engine.embedding import Embedding
from ranvier.plotting.axes import BLUE, ORANGE


@pytest.fixture
def ax():
    return Figure().add_subplot()


def get_curves(ax):
    return {line.get_label(): line.get_data() for line in ax.lines}


def test_summary_counts_embedding_and_normalization():
    embedding = Embedding(np.ones((3, 2)), np.array([3]), np.array([2]))
    net = rv.Network([2, 1000, 1], "tanh", normalization="batch", embedding=embedding)
    assert [" ".join(line.split()) for line in net.summary().splitlines()[1:]] == [
        "input 1 0",
        "embedding 2 6",
        "hidden 1 1,000 3,000",
        "batch normalization 1,000 tanh 2,000",
        "output 1 linear 1,001",
        "total (float32) 6,007",
    ]


def test_network_plot_shows_sign_and_magnitude_of_weights(ax):
    net = rv.Network([2, 2])
    net.weights[0] = [[4, -2], [1, 2]]
    assert net.plot(ax) is ax
    edges = ax.collections[-1]
    assert edges.get_segments()[1].tolist() == [[-0.5, 0], [0.5, 1]]
    assert list(map(to_hex, edges.get_colors())) == [BLUE, ORANGE, BLUE, BLUE]
    widths = np.array(edges.get_linewidths())
    np.testing.assert_allclose(widths / widths[0], [1, 0.5, 0.25, 0.5])


def test_network_plot_counts_omitted_units(ax):
    rv.Network([2, 100, 1]).plot(ax)
    assert {"100 relu", "+ 92 more"} <= {text.get_text() for text in ax.texts}


@pytest.mark.parametrize(("metric", "axes_count"), [("loss", 1), ("r2", 2)])
def test_history_plot_names_validation_metric(ax, rng, metric, axes_count):
    X, y = rng.normal(size=(40, 2)), rng.normal(size=40)
    history = rv.train(rv.Network([2, 1], seed=0), X, y, epochs=3, X_val=X, y_val=y, metric=metric)
    assert history.plot(ax) is ax
    assert len(ax.figure.axes) == axes_count
    assert get_curves(ax)["training loss"][1].tolist() == history.loss
    assert get_curves(ax.figure.axes[-1])[f"validation {metric}"][1].tolist() == history.validation


def test_activation_plots_share_axes_and_keep_steep_curves(ax):
    assert act.linear.using(a=20).plot(act.tanh.plot(ax)) is ax
    curves = get_curves(ax)
    x, derivatives = curves["derivative of tanh"]
    np.testing.assert_allclose(derivatives, np.cosh(x) ** -2)
    np.testing.assert_allclose(curves["linear(a=20)"][1][1:-1], 20 * x[1:-1])


@pytest.mark.parametrize("subject", [rv.Network([2, 1]), rv.History([1.0]), act.softmax], ids=repr)
def test_plot_creates_pyplot_figure_by_default(subject):
    pyplot.switch_backend("agg")
    figure = subject.plot().figure
    assert pyplot.gcf() is figure
    pyplot.close(figure)
    with pytest.raises(TypeError, match="ax must be a Matplotlib Axes or None, not Figure"):
        subject.plot(figure)


def test_summary_imports_neither_matplotlib_nor_torch(python):
    python.run("""
        import sys, ranvier as rv
        rv.Network([2, 1]).summary(), rv.History()
        assert not {"matplotlib", "torch"} & set(sys.modules)
    """)
