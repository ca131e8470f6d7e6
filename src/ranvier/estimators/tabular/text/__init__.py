"""The supervised part of text inputs: select the columns, and fit their models."""
