"""Traced formulas as functions of NumPy arrays.

`loops` and `axes` compile a formula into a loop over a range of 1-D slices, `dispatcher` calls the
loop from Python, and `work_queue` partitions its range among threads. `row_function` calls a
network from Python in the same way.
"""
