"""Ranvier on the TabArena tables, beside the published scores."""
