"""Prepares new raw input for a trained model, with the code that converted and loaded its training data."""
