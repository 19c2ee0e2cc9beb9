"""Finds the input: files, globs and split folders, and the pieces that they are cut into."""
