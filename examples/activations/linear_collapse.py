"""A stack of linear layers is one linear layer, whose matrix is the product of theirs."""

import numpy as np
from common import BLUE, ORANGE, create_panels, parse_arguments, save_figure
from sklearn.datasets import make_moons

import ranvier as rv

output_path = parse_arguments(__file__).output
X, y = make_moons(300, noise=0.12, random_state=0)
linear_net, relu_net = (
    rv.Network([2, 16, 16, 16, 1], name, "sigmoid", seed=0) for name in ("linear", "relu")
)
for net in linear_net, relu_net:
    rv.train(net, X, y, learning_rate=0.01, epochs=100, seed=0)

matrix, offset = np.eye(2), np.zeros(2)
for weights, biases in zip(linear_net.weights, linear_net.biases, strict=True):
    matrix, offset = matrix @ weights, offset @ weights + biases
collapsed_net = rv.Network([2, 1], output="sigmoid")
collapsed_net.weights, collapsed_net.biases = [matrix], [offset]
print(
    f"The stack and its product differ by at most {abs(linear_net(X) - collapsed_net(X)).max():.0e}"
)

grid_x, grid_y = np.meshgrid(np.linspace(-1.5, 2.5, 200), np.linspace(-1, 1.5, 200))
nets = {
    "Four linear layers": linear_net,
    "Their product, one layer": collapsed_net,
    "With ReLUs": relu_net,
}
figure, axes = create_panels(3, height=2.3)
for ax, (name, net) in zip(axes, nets.items(), strict=True):
    predictions = net(np.column_stack([grid_x.ravel(), grid_y.ravel()])).reshape(grid_x.shape)
    ax.contourf(grid_x, grid_y, predictions, [-1, 0.5, 2], colors=["#d5e2f8", "#fbe6cf"])
    ax.scatter(*X.T, 6, np.where(y, ORANGE, BLUE))
    ax.set_title(f"{name}: {np.mean((net(X)[:, 0] > 0.5) == y):.0%}")
    ax.set_axis_off()
save_figure(figure, output_path)
