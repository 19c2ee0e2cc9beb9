"""One feature type a file. Each owns its Arrow type, its form in the Example and its form in JSON."""
