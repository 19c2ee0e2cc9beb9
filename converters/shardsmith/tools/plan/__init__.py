"""What training on a dataset will take, worked out before it starts."""
