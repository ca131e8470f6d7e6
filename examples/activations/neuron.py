"""One neuron: its bias shifts the curve, and its weight steepens it."""

import numpy as np
from common import create_panels, parse_arguments, save_figure

import ranvier as rv

output_path = parse_arguments(__file__).output
x = np.linspace(-6, 6, 200)
neuron = rv.Network([1, 1], output="sigmoid")

figure, (left, right) = create_panels(2, sharey=True)
for bias in (3, 0, -3):
    neuron.weights[0], neuron.biases[0] = [[1]], [bias]
    left.plot(x, neuron(x), label=f"b = {bias}")
for weight in (4, 1, 0.4):
    neuron.weights[0], neuron.biases[0] = [[weight]], [0]
    right.plot(x, neuron(x), label=f"w = {weight}")
left.set(title="The bias shifts (w = 1)", xlabel="x", ylabel="sigmoid(w x + b)")
right.set(title="The weight steepens (b = 0)", xlabel="x")
left.legend(loc="upper left")
right.legend(loc="upper left")
save_figure(figure, output_path)
