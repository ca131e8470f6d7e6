"""Batch normalization centers the pre-activations of a ReLU layer, which prevents dead units."""

import numpy as np
from common import create_panels, load_scaled_digits, parse_arguments, save_figure

import ranvier as rv

output_path = parse_arguments(__file__).output
X, y = load_scaled_digits()

figure, axes = create_panels(2)
for ax, normalization in zip(axes, (None, "batch"), strict=True):
    net = rv.Network([64, 64, 64, 10], "relu", "softmax", seed=0, normalization=normalization)
    rv.train(net, X[:1400], y[:1400], learning_rate=0.1, batch_size=64, seed=0, warn=False)
    preactivations = net.trace(X[:1400])[1].weighted_sums
    low, median, high = np.quantile(
        preactivations[:, np.argsort(np.median(preactivations, axis=0))], [0.05, 0.5, 0.95], 0
    )
    dead, accuracy = (
        (preactivations.max(axis=0) <= 0).sum(),
        np.mean(net(X[1400:]).argmax(1) == y[1400:]),
    )
    print(
        f"{normalization}: mean pre-activation {preactivations.mean():.1f},"
        f" {dead} of 64 dead, accuracy {accuracy:.0%}"
    )
    ax.vlines(range(64), low, high, alpha=0.5)
    ax.plot(median, ".", markersize=4)
    ax.axhline(0, color="black", linewidth=0.8)
    title = "With batch normalization" if normalization else "Without normalization"
    ax.set(title=f"{title}: {dead} of 64 dead", xlabel="units of layer 2", xticks=[])
axes[0].set_ylabel("pre-activation")
save_figure(figure, output_path)
