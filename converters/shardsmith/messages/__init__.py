"""How values and results are put into words, for errors, notes and the terminal."""
