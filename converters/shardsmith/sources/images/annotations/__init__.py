"""Reads boxes and masks, joins them to the images, and moves them into the pixels that are stored."""
