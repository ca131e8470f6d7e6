"""Logic gates from step units. One unit has a linear boundary, so XOR needs a hidden layer."""

import numpy as np
from common import BLUE, create_panels, parse_arguments, save_figure

import ranvier as rv

GATES = {
    "AND": ([[[1], [1]]], [[-1.5]]),
    "OR": ([[[1], [1]]], [[-0.5]]),
    "NAND": ([[[-1], [-1]]], [[1.5]]),
    "XOR": ([[[1, -1], [1, -1]], [[1], [1]]], [[-0.5, 1.5], [-1.5]]),  # OR and NAND, then AND.
}
output_path = parse_arguments(__file__).output
inputs = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
grid_x, grid_y = np.meshgrid(*[np.linspace(-0.3, 1.3, 200)] * 2)

figure, axes = create_panels(4, height=2.3, sharey=True)
for ax, (name, (weights, biases)) in zip(axes, GATES.items(), strict=True):
    gate = rv.Network([2, *map(len, biases)], activation="step", output="step")
    gate.weights, gate.biases = weights, biases
    truth_table = gate(inputs).ravel().astype(int)
    print(name, *truth_table)
    predictions = gate(np.column_stack([grid_x.ravel(), grid_y.ravel()])).reshape(grid_x.shape)
    ax.contourf(grid_x, grid_y, predictions, [0.5, 1.5], colors="#d5e2f8")
    ax.scatter(*inputs.T, 90, np.where(truth_table, BLUE, "white"), edgecolors=BLUE)
    ax.set(title=name, xticks=[0, 1], yticks=[0, 1], aspect=1)
save_figure(figure, output_path)
