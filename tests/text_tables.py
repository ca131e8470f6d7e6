"""Generated tables with text columns."""

from string import ascii_lowercase

import numpy as np
import polars as pl

from ranvier.recipe import Plain

SMALL_NETWORK = Plain((16,), epochs=30, learning_rate=0.02)
SENTIMENTS = {"superb": 2, "délicieux": 1, "mediocre": -1, "dreadful": -2}
NOISE_STD = 0.3


def draw_words(rng, count, alphabet=ascii_lowercase, length=7):
    return ["".join(letters) for letters in rng.choice(list(alphabet), (count, length))]


def make_reviews(row_count=600, seed=0):
    """The score is the sentiment of two words of the review, plus the size and noise."""
    fillers, rng = draw_words(np.random.default_rng(0), 60), np.random.default_rng(seed + 1)
    keywords, size = rng.choice(list(SENTIMENTS), (row_count, 2)), rng.normal(size=row_count)
    reviews = [" ".join(rng.permutation([*row, *rng.choice(fillers, 4)])) for row in keywords]
    sentiment = np.array([sum(SENTIMENTS[word] for word in set(row)) for row in keywords])
    first_names, last_names = (draw_words(rng, row_count) for _ in range(2))
    columns = {
        "review": reviews,
        "size": size,
        "author": list(map("Dr {} {}".format, first_names, last_names, strict=True)),
        "contact": [f"{name}@example.com" for name in last_names],
        "score": sentiment + size + rng.normal(0, NOISE_STD, row_count),
    }
    return pl.DataFrame(columns)


def make_jobs(row_count=900, seed=0):
    """The salary depends on the first word of the title. Each title has about six rows."""
    fields, rng = draw_words(np.random.default_rng(0), 50), np.random.default_rng(seed + 1)
    levels = rng.integers(3, size=row_count)
    prefixes = np.array(["Junior", "Senior", "Chief"])[levels]
    titles = list(map("{} {}".format, prefixes, rng.choice(fields, row_count), strict=True))
    salary = 2.0 * levels + rng.normal(0, NOISE_STD, row_count)
    return pl.DataFrame({"title": titles, "age": rng.normal(size=row_count), "salary": salary})


def compute_rmse(model, frame, target="score"):
    return float(np.sqrt(np.mean((model.predict(frame) - frame[target].to_numpy()) ** 2)))
