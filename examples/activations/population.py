"""One sigmoid unit is the logistic curve of population growth.

The data are the counts of the United States decennial census (U.S. Census Bureau), in millions.
"""

import numpy as np
from common import GREY, create_panels, parse_arguments, save_figure

import ranvier as rv

YEARS = np.arange(1790, 2021, 10)
MILLIONS = np.array([
    3.93, 5.31, 7.24, 9.64, 12.86, 17.06, 23.19, 31.44, 38.56, 50.19, 62.98, 76.21,
    92.23, 106.02, 123.20, 132.16, 151.33, 179.32, 203.30, 226.54, 248.71, 281.42, 308.75, 331.45,
])  # fmt: skip
output_path = parse_arguments(__file__).output
years = np.arange(1790, 2101)

figure, ax = create_panels(1)
ax.plot(YEARS, MILLIONS, "o", color=GREY, markersize=4, label="census")
for last_year in 2020, 1940:
    # The output bias is the lower asymptote; adding the output weight gives the upper one.
    net = rv.Network([1, 1, 1], "sigmoid", dtype="float64")
    net.weights = [[[1]], [[1]]]
    x, y = (YEARS[last_year >= YEARS] - 1900) / 100, MILLIONS[last_year >= YEARS] / 100
    rv.train(net, x, y, optimizer=rv.optimizers.LBFGS(tolerance=1e-9), epochs=500)
    rmse = 100 * np.sqrt(np.mean((net(x)[:, 0] - y) ** 2))
    asymptote = 100 * (net.weights[1] + net.biases[1]).item()
    print(f"Fitted up to {last_year}: RMSE {rmse:.1f} million, asymptote {asymptote:.0f} million")
    ax.plot(years, 100 * net((years - 1900) / 100), label=f"one unit, fitted up to {last_year}")
ax.set(title="Population of the United States", ylabel="millions")
ax.legend()
save_figure(figure, output_path)
