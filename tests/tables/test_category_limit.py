from ranvier.tables import categories
from ranvier.tables.categories import UNSEEN, CategoricalEncoder


def test_least_frequent_values_above_the_limit_are_unseen(monkeypatch):
    monkeypatch.setattr(categories, "MAX_CATEGORIES", 2)
    encoder = CategoricalEncoder.from_counts({"ash": 4, "elm": 9, "oak": 6, "yew": 1})
    assert [encoder.read(text) for text in ("elm", "oak", "ash", "yew")] == [0, 1, UNSEEN, UNSEEN]
    assert encoder.unseen_fraction == 5 / 20
