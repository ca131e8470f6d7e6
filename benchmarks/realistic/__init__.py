"""The tabular estimators against LightGBM on tables with text, time, many columns or many rows."""
