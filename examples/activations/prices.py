"""Price regression needs a linear output: a bounded output cannot predict the highest prices.

python examples/activations/prices.py FILE TARGET
"""

import numpy as np
import polars.selectors as cs
from common import GREY, create_panels, parse_arguments, save_figure
from sklearn.preprocessing import StandardScaler

import ranvier as rv

arguments = parse_arguments(__file__, "file", "target")
table = rv.read_table(arguments.file).drop_nulls(arguments.target)
prices = table[arguments.target].to_numpy().astype(float)
features = table.drop(arguments.target).select(cs.numeric()).to_numpy().astype(float)
test_rows, train_rows = np.split(
    np.random.default_rng(0).permutation(len(prices)), [len(prices) // 4]
)
X = np.nan_to_num(StandardScaler().fit(features[train_rows]).transform(features)).clip(-4, 4)
mean, std = prices[train_rows].mean(), prices[train_rows].std()

figure, axes = create_panels(2, height=3, sharey=True)
for ax, output in zip(axes, ("linear", "tanh"), strict=True):
    net = rv.Network([X.shape[1], 64, 64, 1], "relu", output, seed=0)
    options = {"epochs": 60, "batch_size": 32, "dropout": 0.2, "schedule": "cosine", "seed": 0}
    rv.train(net, X[train_rows], (prices[train_rows] - mean) / std, learning_rate=0.003, **options)
    actual, predicted = prices[test_rows], net(X[test_rows])[:, 0] * std + mean
    title = f"{output} output: R² {1 - np.mean((predicted - actual) ** 2) / actual.var():.2f}"
    print(title)
    ax.plot(actual, predicted, ".", alpha=0.5, markeredgewidth=0)
    ax.axline((mean, mean), slope=1, color=GREY, linestyle=":")
    ax.set(title=title, xlabel="actual price")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter("{x:,.0f}")
        axis.get_major_locator().set_params(nbins=4)
axes[0].set_ylabel("predicted price")
save_figure(figure, arguments.output)
