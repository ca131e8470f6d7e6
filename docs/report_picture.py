"""Draw report.png: parts of the report on a network whose gradient vanishes. It needs Chromium."""

import io
import shutil
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright
from sklearn.datasets import load_wine
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ranvier as rv

WIDTH, HEIGHT = 1060, 1105
HIDDEN = "#command", "header, #scores, #findings, #columns, #predictions, main > div, #command"
"""The CSS selectors to hide in the left half of the image, and in the right half."""

X, y = load_wine(return_X_y=True, as_frame=True)
y = y.rename("cultivar")
net = rv.MLPClassifier((16,) * 6, "logistic", solver="sgd", learning_rate_init=0.02, random_state=0)
report = rv.report(make_pipeline(StandardScaler(), net).fit(X, y), X, y)

image = Image.new("RGB", (2 * WIDTH, HEIGHT))
with sync_playwright() as driver:
    browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT})
    for index, hidden in enumerate(HIDDEN):
        page.set_content(report.html)
        margin = "main { margin-top: 12px }" * index
        page.add_style_tag(content=f"{hidden} {{ display: none !important }} {margin}")
        image.paste(Image.open(io.BytesIO(page.screenshot())), (index * WIDTH, 0))
image.quantize(256, Image.Quantize.MEDIANCUT, kmeans=3).save(Path(__file__).with_name("report.png"))
