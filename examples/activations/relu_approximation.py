"""Each ReLU unit adds a knot to a piecewise linear function, which reduces its error on a curve."""

import numpy as np
from common import GREY, create_panels, parse_arguments, save_figure

import ranvier as rv

output_path = parse_arguments(__file__).output
x = np.linspace(-1, 1, 200)
curve = np.sin(4 * x) + x * x


def grow_networks(max_units):
    """Yield networks of 1 to ``max_units`` units, adding a knot greedily and retraining."""
    knots = np.array([-1.0])
    for count in range(1, max_units + 1):
        if count > 1:
            knots = min(
                (np.append(knots, knot) for knot in x[4:-4:4]),
                key=lambda candidate: fit_output_layer(candidate)[1],
            )
        net, (coefficients, _) = rv.Network([1, count, 1], dtype="float64"), fit_output_layer(knots)
        net.weights = [np.ones((1, count)), coefficients[1:, np.newaxis]]
        net.biases = [-knots, coefficients[:1]]
        rv.train(net, x, curve, optimizer="lbfgs", epochs=100, warn=False)
        knots = -net.biases[0] / net.weights[0][0]
        yield net


def fit_output_layer(knots):
    """Return the output layer's least-squares bias and weights, and the residual norm."""
    features = np.column_stack([np.ones_like(x), rv.activations.relu(x[:, np.newaxis] - knots)])
    coefficients = np.linalg.lstsq(features, curve)[0]
    return coefficients, np.linalg.norm(features @ coefficients - curve)


nets = list(grow_networks(12))
errors = [np.sqrt(np.mean((net(x)[:, 0] - curve) ** 2)) for net in nets]
print("RMSE by units:", *(f"{error:.3f}" for error in errors))

figure, (*axes, error_ax) = create_panels(4, height=2.3)
for ax, units in zip(axes, (2, 4, 8), strict=True):
    ax.plot(x, curve, color=GREY, linestyle=":")
    ax.plot(x, nets[units - 1](x))
    ax.set(title=f"{units} units", xticks=[], yticks=[], ylim=(-1.3, 1.9))
error_ax.semilogy(range(1, 13), errors, "o-", markersize=4)
error_ax.set(title="RMSE by units", xticks=[1, 4, 8, 12])
save_figure(figure, output_path)
