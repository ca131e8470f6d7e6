"""`Network.from_torch`, `Network.to_torch`, and the diagnosis of a PyTorch MLP."""

import re

import numpy as np
import pytest
from sklearn.datasets import make_circles

import ranvier as rv
from ranvier import activations as act
from ranvier.engine.embedding import Embedding

X = np.random.default_rng(0).normal(size=(64, 4)).astype(np.float32) * 3
SHARED_ACTIVATIONS = [
    *("celu", "elu", "gelu", "gelu_tanh", "hard_sigmoid", "hard_swish", "hard_tanh", "leaky_relu"),
    *("linear", "log_sigmoid", "log_softmax", "mish", "relu", "relu6", "selu", "sigmoid", "silu"),
    *("softmax", "softplus", "softsign", "tanh"),
    act.celu.using(alpha=0.5),
    act.elu.using(alpha=2),
    act.hard_tanh.using(low=-0.5, high=2),
    act.leaky_relu.using(slope=0.3),
    act.softplus.using(beta=3),
]


@pytest.fixture
def create_model(torch):
    """Return a function that builds a Sequential from source text, with random arrays."""

    def create(source):
        torch.manual_seed(0)
        model = eval(f"Sequential({source})", vars(torch.nn).copy())
        for tensor in model.state_dict().values():
            if tensor.ndim == 1:
                tensor.uniform_(0.05, 1)
        return model

    return create


def assert_same_outputs(torch, model, net, tolerance=1e-5):
    expected = model.eval()(torch.tensor(X.astype(net.dtype))).numpy(force=True)
    np.testing.assert_allclose(net(X), expected, rtol=0, atol=tolerance)


def assert_round_trip(torch, net, tolerance=1e-5):
    model = net.to_torch()
    assert not model.training
    assert_same_outputs(torch, model, net, tolerance)
    restored = rv.Network.from_torch(model)
    assert (repr(restored), restored.activations) == (repr(net), net.activations)
    for actual, expected in zip(restored.get_arrays(), net.get_arrays(), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("activation", SHARED_ACTIVATIONS, ids=str)
def test_activation_round_trips(torch, activation):
    assert_round_trip(torch, rv.Network([4, 8, 3], activation, activation, seed=0))


@pytest.mark.parametrize("normalization", ["batch", "layer"])
def test_normalization_round_trips(torch, normalization, dtype, rng):
    net = rv.Network([4, 8, 6, 3], dtype=dtype, seed=0, normalization=normalization)
    for norm in net.normalizations:
        for array in norm[1:] if normalization == "batch" else norm[1:3]:
            array[:] = rng.uniform(0.5, 1, len(array))
    assert_round_trip(torch, net, 1e-5 if dtype == np.float32 else 1e-12)


@pytest.mark.parametrize(
    "source",
    [
        "Flatten(), Sequential(Linear(4, 8, bias=False), Dropout(), ReLU(True)), Linear(8, 2)",
        "Linear(4, 8), Linear(8, 2), Identity(), Softmax(dim=1)",
        "Linear(4, 8), PReLU(), Linear(8, 2), RReLU(0.1, 0.5)",
        "Linear(4, 8), BatchNorm1d(8, eps=0.1), ReLU(), Linear(8, 2)",
        "Linear(4, 8), BatchNorm1d(8, affine=False), ReLU(), Linear(8, 2)",
        "Linear(4, 8), BatchNorm1d(8, bias=False), ReLU(), Linear(8, 8), ReLU(), Linear(8, 2)",
        "BatchNorm1d(4), Linear(4, 8), Tanh(), BatchNorm1d(8), Linear(8, 2), BatchNorm1d(2)",
        "BatchNorm1d(4), Linear(4, 8), LayerNorm(8, eps=0.1, bias=False), ReLU(), Linear(8, 2)",
        "Linear(4, 8), LayerNorm(8, 1e-12, elementwise_affine=False), ReLU(), Linear(8, 2)",
        "utils.parametrizations.weight_norm(Linear(4, 2))",
    ],
)
def test_from_torch_matches_evaluation_mode(torch, create_model, source):
    model = create_model(source)
    net = rv.Network.from_torch(model)
    assert model.training
    assert_same_outputs(torch, model, net)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("Linear(4, 8), Sequential(Hardshrink())", "model[1][0], Hardshrink(0.5), has no equiv"),
        ("Conv1d(1, 2, 3)", "model[0], Conv1d(1, 2"),
        ("Linear(4, 8), PReLU(8)", "PReLU(num_parameters=8), has no equivalent"),
        ("Linear(4, 8), Softmax(dim=0)", "Softmax(dim=0), has no equivalent"),
        ("Linear(4, 8), Softplus(threshold=2)", "threshold=2), has no equivalent"),
        ("Linear(4, 8), ReLU(), Tanh()", "model[2], Tanh(), must follow a Linear"),
        ("Linear(4, 8), ReLU(), LayerNorm(8), Linear(8, 2)", "must directly follow a Linear"),
        ("Linear(4, 8), LayerNorm(8)", "cannot have a LayerNorm"),
        ("Linear(4, 8), LayerNorm(8), Linear(8, 8), Linear(8, 2)", "has no LayerNorm"),
        ("Linear(4, 8), BatchNorm1d(8, track_running_stats=False)", "no running statistics"),
        ("Linear(4, 8), ReLU(), BatchNorm1d(8)", "must precede the output activation"),
        ("Linear(4, 8), Linear(9, 2)", "takes 9 features"),
        ("Linear(4, 1), Flatten(0)", "must have start_dim=1"),
        ("Dropout()", "no Linear module"),
    ],
)
def test_from_torch_names_unsupported_module(create_model, source, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        rv.Network.from_torch(create_model(source))


def test_from_torch_rejects_changed_forward(torch, create_model):
    class Residual(torch.nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    with pytest.raises(TypeError, match="not Residual"):
        rv.Network.from_torch(Residual(torch.nn.Linear(4, 4)))
    model = create_model("Linear(4, 4)")
    with pytest.raises(ValueError, match=r"model\[1\], Residual"):
        rv.Network.from_torch(torch.nn.Sequential(model, Residual(model)))
    model[0].register_forward_hook(lambda module, inputs, output: 2 * output)
    with pytest.raises(ValueError, match="forward hook"):
        rv.Network.from_torch(model)


@pytest.mark.usefixtures("torch")
def test_to_torch_names_unsupported_layer():
    for activation in (act.sine, act.step, act.exp, act.linear.using(a=2)):
        with pytest.raises(ValueError, match=re.escape(f"activation {activation!r}")):
            rv.Network([4, 2], output=activation).to_torch()
    embedding = Embedding(np.ones((3, 2)), np.array([3]), np.array([2]))
    with pytest.raises(ValueError, match="embedding"):
        rv.Network([2, 1], embedding=embedding).to_torch()


def test_conversion_shares_no_state(torch):
    net, rng_state = rv.Network([4, 2], seed=0), torch.get_rng_state()
    model = net.to_torch()
    restored = rv.Network.from_torch(model)
    model[0].weight.data.zero_()
    assert net.weights[0].all()
    assert restored.weights[0].all()
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_torch_model_is_diagnosed_and_repaired(torch, create_model):
    inputs, labels = map(torch.tensor, make_circles(200, factor=0.3, noise=0.1, random_state=0))
    inputs = inputs.float().reshape(-1, 2, 1)
    model = create_model("Flatten(), Linear(2, 16), ReLU(), Linear(16, 2)")
    model[1].bias.data.fill_(-10)
    diagnosis = rv.diagnose(model, inputs, labels)
    assert (diagnosis.metric, diagnosis.findings[0].code) == ("accuracy", "dead_units")
    repaired = rv.repair(model, inputs, labels)
    assert list(map(type, repaired)) == list(map(type, model))
    assert (repaired(inputs).argmax(dim=1) == labels).float().mean() > 0.9


@pytest.mark.parametrize(
    ("source", "y", "training", "output"),
    [
        ("Linear(4, 1)", X[:, 0], None, "linear"),
        ("Linear(4, 1)", X[:, 0] > 0, None, "sigmoid"),
        ("Linear(4, 1)", X[:, 0] > 0, {"loss": "mse"}, "linear"),
        ("Linear(4, 4)", np.eye(4)[X.argmax(axis=1)], None, "softmax"),
        ("Linear(4, 4), LogSoftmax(dim=1)", X.argmax(axis=1), None, "softmax"),
    ],
)
def test_diagnosis_infers_output_activation(create_model, source, y, training, output):
    diagnosis = rv.diagnose(create_model(source), X, y, training=training, budget=0)
    assert diagnosis.layers[-1].activation == output


def test_report_scores_torch_model(torch, create_model):
    model, inputs = create_model("Linear(4, 8), ReLU(), Linear(8, 3)"), torch.tensor(X)
    labels = inputs[:, :3].argmax(dim=1)
    report = rv.report(model, inputs, labels, inputs, labels, budget=0)
    accuracy = (model(inputs).argmax(dim=1) == labels).double().mean()
    assert f"accuracy {accuracy:.4f}" in str(report)
    assert report.command.startswith("# PyTorch model: Sequential(")
