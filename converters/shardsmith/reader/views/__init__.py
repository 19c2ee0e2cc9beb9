"""Views: how a feature's stored values become the arrays of a batch."""
