"""Turns Python, NumPy and pandas values into Arrow."""
