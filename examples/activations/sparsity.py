"""The output of a ReLU layer has many exact zeros. Those of tanh and sigmoid have none."""

import numpy as np
from common import create_panels, load_scaled_digits, parse_arguments, save_figure

import ranvier as rv

output_path = parse_arguments(__file__).output
X, y = load_scaled_digits()
rows = np.concatenate([np.flatnonzero(y == digit)[:6] for digit in range(10)])

figure, axes = create_panels(3, sharey=True)
for ax, name in zip(axes, ("relu", "tanh", "sigmoid"), strict=True):
    net = rv.Network([64, 64, 64, 10], name, "softmax", seed=0)
    rv.train(net, X, y, learning_rate=0.01, batch_size=64, seed=0)
    outputs = net.trace(X)[1].outputs
    title = f"{name}: {np.mean(outputs == 0):.0%} zeros"
    print(title)
    ax.imshow(np.sqrt(abs(outputs[rows])), "Blues", vmin=0, aspect="auto", interpolation="nearest")
    ax.set(title=title, xlabel="units of layer 2", xticks=[])
axes[0].set_yticks(np.arange(10) * 6 + 2.5, range(10))
axes[0].set_ylabel("digit")
save_figure(figure, output_path)
