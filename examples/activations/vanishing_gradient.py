"""The gradient that reaches the first layer of an untrained network, as the network gets deeper."""

import numpy as np
from common import COLORS, create_panels, load_scaled_digits, parse_arguments, save_figure

import ranvier as rv

DEPTHS, SEED_COUNT = [1, 4, 8, 12, 16, 20], 3
output_path = parse_arguments(__file__).output
X, y = (array[:100] for array in load_scaled_digits())


def compute_first_layer_gradient_rms(activation, depth, seed, std):
    net = rv.Network([64, *[64] * depth, 10], activation, "softmax", "float64", seed)
    if std:
        net.weights = [weights * std / weights.std() for weights in net.weights]
    return np.sqrt(np.mean(net.gradients(X, y).weights[0] ** 2))


# Uniform weights within ±1/√inputs have this standard deviation.
INITIAL_STDS = {
    "Small weights, within ±1/√inputs": (3 * 64) ** -0.5,
    "Ranvier's initialization": None,
}
figure, axes = create_panels(2, sharey=True)
for ax, (title, std) in zip(axes, INITIAL_STDS.items(), strict=True):
    for name in "relu", "tanh", "sigmoid":
        magnitudes = [
            np.median(
                [
                    compute_first_layer_gradient_rms(name, depth, seed, std)
                    for seed in range(SEED_COUNT)
                ]
            )
            for depth in DEPTHS
        ]
        ratio = magnitudes[-1] / magnitudes[0]
        print(f"{title}, {name}: {ratio:.1g} times as large at 20 layers as at 1")
        ax.semilogy(DEPTHS, magnitudes, "o-", color=COLORS[name], label=name, markersize=4)
    ax.set(title=title, xlabel="hidden layers", xticks=[1, 4, 8, 12, 16, 20])
axes[0].set_ylabel("first layer's gradient")
axes[0].legend()
save_figure(figure, output_path)
