"""Each kind of input lists its files, cuts them into pieces, and reads a piece as Arrow batches."""
