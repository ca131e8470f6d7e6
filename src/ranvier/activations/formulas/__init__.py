"""The element-wise activations, by family. Each formula returns its value and derivative."""
