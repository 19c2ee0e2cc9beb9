"""Sparse rows, from chunk folders, matrices, and libsvm or libffm text."""
