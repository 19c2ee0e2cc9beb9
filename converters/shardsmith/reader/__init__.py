"""Streams a dataset into training. TensorFlow is imported only by the calls that return its objects."""

from shardsmith.reader.dataset import Dataset, open
from shardsmith.reader.loader import Loader, load
from shardsmith.reader.views import Fill

__all__ = ["Dataset", "Fill", "Loader", "load", "open"]
