"""Draw speed.png from the README's table of speeds."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS_DIRECTORY = Path(__file__).parent
ROW_PATTERN = re.compile(r"^\| \[(.*?)\]\S* \| (.*) \| ([\d.]+) \|$", re.MULTILINE)

rows = ROW_PATTERN.findall((DOCS_DIRECTORY.parent / "README.md").read_text("utf-8"))[::-1]
labels = [
    f"{workload}\nagainst {re.sub('the fastest of.*', 'the fastest baseline', baseline)}"
    for workload, baseline, _ in rows
]
figure = Figure((7.8, 4), layout="constrained")
axes = figure.subplots()
bars = axes.barh(labels, [float(ratio) for *_, ratio in rows], color="#2f6db5")
axes.bar_label(bars, fmt="%.1f×", padding=4, fontsize=13)
axes.axvline(1, color="#1c2530", linewidth=1, linestyle="--")
axes.set_xticks([1], ["as fast as the baseline"])
axes.tick_params(labelsize=12, left=False)
axes.margins(x=0.12)
axes.spines[["top", "right", "bottom"]].set_visible(False)
figure.savefig(DOCS_DIRECTORY / "speed.png", dpi=110)
