"""The one reader of tables, for the input, side tables and label lists."""
