"""Streams a dataset into training. TensorFlow is imported only by the calls that return its objects."""

from shardsmith.reader.dataset import Dataset, open
from shardsmith.reader.loader import Loader, load
from shardsmith.reader.views.clips import Clip
from shardsmith.reader.views.fill import Fill
from shardsmith.reader.views.numbers import OneHot, Standardize
from shardsmith.reader.views.sequences import Buckets, Window
from shardsmith.reader.views.sparse import Padded

__all__ = ["Buckets", "Clip", "Dataset", "Fill", "Loader", "OneHot", "Padded", "Standardize", "Window", "load", "open"]
