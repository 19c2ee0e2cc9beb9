"""What the commands do with a dataset, apart from converting and printing."""
