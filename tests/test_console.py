"""The table formatter."""

from ranvier.console import format_table


def test_cells_stay_literal_and_untruncated_in_a_narrow_colour_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    text = "[red]1.5[/] :smile: [/x] https://example.com " * 50 + "end"
    assert format_table([["a", text], ["bc", ""]]).splitlines() == [f"a   {text}", "bc"]


def test_wide_characters_take_two_cells():
    assert format_table([["価格", "1"], ["area", "2"]]).splitlines() == ["価格  1", "area  2"]
