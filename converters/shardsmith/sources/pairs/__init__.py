"""Query/document pairs: relations, joined by id to two collections of texts."""
