"""Score predictions on labelled rows, with confidence intervals and a linear baseline."""
