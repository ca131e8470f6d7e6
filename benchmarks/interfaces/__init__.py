"""Every interface, as users call it, against the fastest library that does the same work."""
