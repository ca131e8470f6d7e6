"""Epochs to a training loss of 0.05 on digits, with each activation at its best learning rate."""

import numpy as np
from common import COLORS, GREY, create_panels, load_scaled_digits, parse_arguments, save_figure

import ranvier as rv

TARGET_LOSS, MAX_EPOCHS, SEED_COUNT = 0.05, 40, 3
# The most promising rates come first, since the best run so far limits the epochs of later runs.
RATES = {"sgd": [4, 2, 1, 0.5, 0.25, 8], "adam": [0.02, 0.01, 0.005, 0.04]}
output_path = parse_arguments(__file__).output
X, y = load_scaled_digits()


def compute_loss_curve(activation, optimizer, rate, seed, epochs):
    net = rv.Network([64, 64, 64, 64, 10], activation, "softmax", seed=seed)
    options = {"batch_size": 128, "target_loss": TARGET_LOSS, "seed": seed, "warn": False}
    return rv.train(net, X, y, None, optimizer, rate, epochs, **options).loss


def count_epochs_to_target(curve):
    return len(curve) if curve and curve[-1] < TARGET_LOSS else np.inf


figure, axes = create_panels(2, sharey=True)
for ax, (optimizer, rates) in zip(axes, RATES.items(), strict=True):
    for name in "relu", "tanh", "sigmoid":
        best, max_epochs = None, MAX_EPOCHS
        for rate in rates:
            curves = [
                compute_loss_curve(name, optimizer, rate, seed, max_epochs)
                for seed in range(SEED_COUNT)
            ]
            median = sorted(curves, key=count_epochs_to_target)[SEED_COUNT // 2]
            if count_epochs_to_target(median) <= max_epochs:
                best, max_epochs = (rate, median), len(median)  # Later runs stop at this epoch.
        rate, curve = best
        print(f"{optimizer}, {name}: {len(curve)} epochs at rate {rate}")
        label = f"{name}: {len(curve)}"
        ax.loglog(range(1, len(curve) + 1), curve, color=COLORS[name], label=label)
    ax.axhline(TARGET_LOSS, color=GREY, linestyle=":")
    ax.set(title={"sgd": "SGD", "adam": "Adam"}[optimizer], xlabel="epoch", xlim=(1, 150))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.legend(title="epochs", loc="upper right")
axes[0].set_ylabel("training loss")
for name in "relu", "tanh":
    epoch_count = np.median(
        [
            count_epochs_to_target(compute_loss_curve(name, "sgd", 0.1, seed, 100))
            for seed in range(SEED_COUNT)
        ]
    )
    print(f"sgd, {name}: {epoch_count:.0f} epochs at the shared rate 0.1")
save_figure(figure, output_path)
