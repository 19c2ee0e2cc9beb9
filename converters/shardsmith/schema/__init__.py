"""Decides the features of a dataset: types, labels and joins."""
