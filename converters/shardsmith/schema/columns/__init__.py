"""Types named columns. Tables and every kind that yields Arrow batches share this code."""
