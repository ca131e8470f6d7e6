"""The text of a report, and its explanation of symptoms that are not findings."""

import html

import numpy as np
import pytest

import ranvier as rv

X = np.random.default_rng(0).normal(size=(200, 2))
Y = X[:, 0]


def create_exact_network(dead_count):
    """Two units compute the target, relu(x) - relu(-x). The others are dead or unused."""
    net = rv.Network([2, 30, 1], seed=0)
    net.weights[0][:, :2], net.weights[1][:] = [[1, -1], [0, 0]], 0
    net.weights[1][:2, 0] = 1, -1
    net.biases[0][2 : 2 + dead_count] = -100
    return net


def test_str_is_the_verdict():
    text = " ".join(str(rv.report(create_exact_network(0), X, Y, X, Y)).split())
    assert text.startswith("Network 2-30-1. Scored on 200 held-out rows. y: RMSE")
    assert "R² 1.0000" in text
    assert "better than the constant baseline. No fault was found" in text
    assert "symptom" not in text


@pytest.mark.parametrize(("dead_count", "percentage"), [(28, "93%"), (18, "60%")])
def test_dead_units_without_finding_are_explained(dead_count, percentage):
    report = rv.report(create_exact_network(dead_count), X, Y, X, Y, budget=0)
    explanation = report.diagnosis.symptom_explanation
    assert f"{dead_count} of 30 units ({percentage}) are dead" in explanation
    assert "still beats the constant baseline" in explanation
    assert explanation.endswith("none was run.")
    assert explanation in " ".join(str(report).split())
    assert explanation in " ".join(str(report.diagnosis).split())
    if dead_count == 28:
        assert explanation in html.unescape(report.html)


def test_str_lists_findings():
    net = create_exact_network(28)
    net.biases[0][:] = -100
    report = rv.report(net, X, Y, X, Y)
    assert "dead_units (layer 1)" in str(report)
    assert report.diagnosis.symptom_explanation == ""
