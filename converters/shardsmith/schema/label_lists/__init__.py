"""Label lists: tables that are joined to samples by name, and give them labels, splits and meta features."""
