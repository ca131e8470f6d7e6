"""Training compared with PyTorch, step by step on fixed batches."""

import numpy as np
import pytest
from reference import make_network_and_data

import ranvier as rv


def build_torch_model(torch, net):
    """The network as PyTorch modules, without the output activation."""
    nn, modules = torch.nn, []
    for index, (weights, biases) in enumerate(zip(net.weights, net.biases, strict=True)):
        linear = nn.Linear(*weights.shape).double()
        linear.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(biases)})
        modules.append(linear)
        if index < len(net.weights) - 1:
            norms = {"batch": nn.BatchNorm1d, "layer": nn.LayerNorm, None: nn.Identity}
            modules += [norms[net.normalization](len(biases)).double(), nn.Tanh()]
    return nn.Sequential(*modules)


def train_torch_model(
    torch, model, X, y, optimizer, batch_size, loss=None, weights=None, step_function=None
):
    """Three epochs over the rows in order. Return their mean losses."""
    loss = loss or (lambda logits, targets: (logits - targets) ** 2)
    weights = torch.tensor(np.ones(len(X)) if weights is None else weights)
    history = []
    for _ in range(3):
        total = 0.0
        for row_indices in torch.arange(len(X)).split(batch_size):
            optimizer.zero_grad()
            sample_losses = loss(
                model(torch.tensor(X)[row_indices]), torch.tensor(y)[row_indices]
            ).reshape(len(row_indices), -1)
            batch_loss = (sample_losses.mean(1) * weights[row_indices]).sum() / weights[
                row_indices
            ].sum()
            batch_loss.backward()
            (step_function or optimizer.step)()
            total += batch_loss.item() * len(row_indices) / len(X)
        history.append(total)
    return history


def train_network(net, X, y, batch_size=16, **options):
    options = {"optimizer": "sgd", "learning_rate": 0.05} | options
    return rv.train(net, X, y, epochs=3, batch_size=batch_size, shuffle=False, **options)


def assert_same_logits(torch, net, model, X):
    with torch.no_grad():
        expected = model.eval()(torch.tensor(X)).numpy()
    np.testing.assert_allclose(net.scores(X), expected, rtol=0, atol=1e-9)


def make_parameter_groups(model, **torch_options):
    """Parameter groups that give ``torch_options`` to the weight matrices alone."""
    parameters = list(model.parameters())
    return [
        {"params": [parameter for parameter in parameters if parameter.ndim == 2], **torch_options},
        {
            "params": [parameter for parameter in parameters if parameter.ndim == 1],
            "weight_decay": 0,
        },
    ]


@pytest.mark.parametrize("normalization", ["batch", "layer"])
@pytest.mark.parametrize(
    ("sizes", "row_count", "batch_size"),
    [
        ([5, 7, 3, 2], 45, 16),
        ([20, 70, 2], 500, 210),  # Each batch slice accumulates a partial gradient.
        ([150, 190, 170, 1], 330, 70),  # Units are partitioned across threads.
        ([9, 40, 2], 2500, 2300),  # Several micro-batches, except with batch normalization.
    ],
)
def test_normalization_training_matches_torch(torch, normalization, sizes, row_count, batch_size):
    _, X, y = make_network_and_data(sizes, row_count)
    net = rv.Network(sizes, "tanh", dtype="float64", seed=0, normalization=normalization)
    model = build_torch_model(torch, net)
    expected = train_torch_model(
        torch, model, X, y, torch.optim.SGD(model.parameters(), 0.05), batch_size
    )
    np.testing.assert_allclose(train_network(net, X, y, batch_size).loss, expected, rtol=1e-9)
    assert_same_logits(torch, net, model, X)


@pytest.mark.parametrize("normalization", ["batch", "layer"])
def test_normalization_gradients_match_torch(torch, normalization):
    _, X, y = make_network_and_data([4, 6, 2], 19)
    net = rv.Network([4, 6, 2], "tanh", dtype="float64", seed=0, normalization=normalization)
    model = build_torch_model(torch, net)
    ((model(torch.tensor(X)) - torch.tensor(y)) ** 2).mean().backward()
    gradients = net.gradients(X, y)
    np.testing.assert_allclose(gradients.scales[0], model[1].weight.grad, atol=1e-12)
    np.testing.assert_allclose(gradients.shifts[0], model[1].bias.grad, atol=1e-12)
    assert not net.normalizations[0].mean.any()


@pytest.mark.parametrize(
    ("options", "name", "torch_options"),
    [
        ({"optimizer": "nesterov"}, "SGD", {"momentum": 0.9, "nesterov": True}),
        ({"optimizer": "rmsprop"}, "RMSprop", {}),
        ({"optimizer": "adamw"}, "AdamW", {"weight_decay": 0.01}),
        ({"optimizer": "adam", "weight_decay": 0.3}, "AdamW", {"weight_decay": 0.3}),
        ({"optimizer": "adam", "l2": 0.3}, "Adam", {"weight_decay": 0.3}),
        ({"alpha": 0.3 * 16}, "SGD", {"weight_decay": 0.3}),
    ],
)
def test_optimizers_and_penalties_match_torch(torch, options, name, torch_options):
    net, X, y = make_network_and_data([5, 19, 3], 48)
    model = build_torch_model(torch, net)
    decay = {key: value for key, value in torch_options.items() if key == "weight_decay"}
    optimizer = getattr(torch.optim, name)(
        make_parameter_groups(model, **decay), 0.05, **torch_options
    )
    expected = train_torch_model(torch, model, X, y, optimizer, 16)
    history = train_network(net, X, y, **options)
    np.testing.assert_allclose(np.subtract(history.loss, history.penalty), expected, rtol=1e-9)
    assert_same_logits(torch, net, model, X)


@pytest.mark.parametrize("name", ["absolute_error", "huber", "quantile", "poisson"])
def test_losses_with_sample_weights_match_torch(torch, rng, name):
    functional = torch.nn.functional
    loss, torch_loss = {
        "absolute_error": ("absolute_error", lambda z, y: (z - y).abs()),
        "huber": (
            rv.losses.huber.using(delta=0.3),
            lambda z, y: functional.huber_loss(z, y, reduction="none", delta=0.3),
        ),
        "quantile": (
            rv.losses.quantile.using(quantile=0.8),
            lambda z, y: torch.maximum(0.8 * (y - z), 0.2 * (z - y)),
        ),
        "poisson": (
            "poisson",
            lambda z, y: functional.poisson_nll_loss(z, y, reduction="none") + y.xlogy(y) - y,
        ),
    }[name]
    net, X, y = make_network_and_data(
        [5, 9, 3], 45, output="exp" if name == "poisson" else "linear"
    )
    y, weights = (y * 3).round(), rng.uniform(0, 2, 45)
    model = build_torch_model(torch, net)
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    expected = train_torch_model(torch, model, X, y, optimizer, 16, torch_loss, weights)
    history = train_network(net, X, y, loss=loss, sample_weight=weights)
    np.testing.assert_allclose(history.loss, expected, rtol=1e-9)
    assert_same_logits(torch, net, model, X)


def test_balanced_class_weights_match_torch(torch):
    net, X, y = make_network_and_data([5, 9, 3], 45, output="softmax")
    model = build_torch_model(torch, net)
    loss = torch.nn.CrossEntropyLoss(reduction="none")
    weights = (45 / 3 / np.bincount(y))[y]
    train_torch_model(
        torch, model, X, y, torch.optim.SGD(model.parameters(), 0.05), 16, loss, weights
    )
    train_network(net, X, y, class_weight="balanced")
    assert_same_logits(torch, net, model, X)


@pytest.mark.parametrize(("sizes", "batch_size"), [([5, 9, 3], 16), ([20, 70, 3], 210)])
def test_gradient_clipping_matches_torch(torch, sizes, batch_size):
    net, X, y = make_network_and_data(sizes, 450)
    model = build_torch_model(torch, net)
    optimizer, norms = torch.optim.SGD(model.parameters(), 0.05), []

    def take_step():
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5))
        optimizer.step()

    train_torch_model(torch, model, X, y, optimizer, batch_size, step_function=take_step)
    train_network(net, X, y, batch_size, clip_norm=0.5)
    assert max(norms) > 0.5
    assert_same_logits(torch, net, model, X)


def test_weight_average_is_exponential_moving_average(torch):
    net, X, y = make_network_and_data([5, 9, 3], 45)
    model = build_torch_model(torch, net)
    optimizer, weight_snapshots = torch.optim.SGD(model.parameters(), 0.05), []

    def take_step():
        optimizer.step()
        weight_snapshots.append(model[0].weight.detach().numpy().T.copy())

    train_torch_model(torch, model, X, y, optimizer, 16, step_function=take_step)
    train_network(net, X, y, average=0.8)
    expected = np.average(weight_snapshots, axis=0, weights=0.8 ** np.arange(9)[::-1])
    np.testing.assert_allclose(net.weights[0], expected, atol=1e-12)


@pytest.mark.parametrize("name", ["cosine", "warmup", "inverse_scaling"])
def test_schedules_match_torch(torch, name):
    net, X, y = make_network_and_data([5, 9, 3], 64)
    model = build_torch_model(torch, net)
    optimizer, schedulers = torch.optim.SGD(model.parameters(), 0.05), torch.optim.lr_scheduler
    scheduler = {
        "cosine": lambda: schedulers.CosineAnnealingLR(optimizer, 12),
        "warmup": lambda: schedulers.LinearLR(optimizer, 1 / 4, total_iters=3),
        "inverse_scaling": lambda: schedulers.LambdaLR(
            optimizer, lambda step: (step // 4 + 1) ** -0.5
        ),
    }[name]()
    train_torch_model(
        torch,
        model,
        X,
        y,
        optimizer,
        16,
        step_function=lambda: (optimizer.step(), scheduler.step()),
    )
    train_network(net, X, y, schedule=name)
    assert_same_logits(torch, net, model, X)
