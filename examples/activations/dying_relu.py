"""Dead ReLU units increase with the learning rate: a large update zeroes a unit for all inputs."""

import numpy as np
from common import COLORS, create_panels, load_scaled_digits, parse_arguments, save_figure

import ranvier as rv
from ranvier.training import measure

RATES, SEED_COUNT = [0.003, 0.01, 0.03, 0.1, 0.3], 3
output_path = parse_arguments(__file__).output
X, y = load_scaled_digits()


def run_trial(activation, rate, seed):
    """Return the percentage of dead units in hidden layer 2, and the held-out accuracy."""
    net = rv.Network([64, 64, 64, 10], activation, "softmax", seed=seed)
    rv.train(net, X[:1400], y[:1400], learning_rate=rate, batch_size=64, seed=seed, warn=False)
    layer = measure(net, X[:1400], y[:1400])[1]
    return 100 * layer.dead_units / layer.units, 100 * np.mean(net(X[1400:]).argmax(1) == y[1400:])


figure, axes = create_panels(2)
for name in "relu", "leaky_relu":
    results = np.mean(
        [[run_trial(name, rate, seed) for rate in RATES] for seed in range(SEED_COUNT)], axis=0
    )
    for rate, (dead, accuracy) in zip(RATES, results, strict=True):
        print(f"{name} at {rate}: {dead:.0f}% dead, accuracy {accuracy:.0f}%")
    for ax, values in zip(axes, results.T, strict=True):
        ax.semilogx(RATES, values, "o-", color=COLORS[name], label=name, markersize=4)
for ax, title in zip(axes, ("Dead units in layer 2, %", "Held-out accuracy, %"), strict=True):
    ax.set(title=title, xlabel="Adam's learning rate", ylim=(-4, 104))
axes[0].legend()
save_figure(figure, output_path)
