"""Drawing code that the report and the ``plot`` methods share.

Its modules import Matplotlib, which is slow, so lower layers import them on first use.
"""
