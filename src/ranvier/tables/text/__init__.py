"""Text as a model input: an alphabet, hashed n-grams, and the column encoder."""
