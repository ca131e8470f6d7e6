"""Ten sigmoid outputs are independent probabilities, while ten softmax outputs sum to 1."""

import numpy as np
from common import BLUE, ORANGE, create_panels, load_scaled_digits, parse_arguments, save_figure
from sklearn.datasets import load_digits

import ranvier as rv

output_path = parse_arguments(__file__).output
X, y = load_scaled_digits()

predictions = {}
for name, targets in ("sigmoid", np.eye(10)[y]), ("softmax", y):
    net = rv.Network([64, 64, 10], "relu", name, seed=0)
    rv.train(net, X[:1400], targets[:1400], learning_rate=0.01, epochs=30, seed=0)
    predictions[name] = net(X[1400:])
    accuracy, sums = np.mean(predictions[name].argmax(1) == y[1400:]), predictions[name].sum(axis=1)
    print(f"{name}: accuracy {accuracy:.1%}; outputs sum to {sums.min():.2f} to {sums.max():.2f}")

is_correct = predictions["softmax"].argmax(axis=1) == y[1400:]
row = (predictions["sigmoid"].sum(axis=1) * is_correct).argmax()
figure, (left, *axes) = create_panels(3, height=2.4, width_ratios=[1, 2, 2])
left.imshow(load_digits().images[1400 + row], "gray_r")
left.set_title(f"A held-out {y[1400 + row]}")
left.set_axis_off()
for ax, (name, outputs), color in zip(axes, predictions.items(), (ORANGE, BLUE), strict=True):
    ax.bar(range(10), outputs[row], color=color)
    ax.set(title=f"{name}: sum {outputs[row].sum():.2f}", xticks=range(10), ylim=(0, 1))
save_figure(figure, output_path)
