"""Tables: delimited text, JSON Lines, Parquet and DataFrames, all typed by the same rules."""
