"""Checks images and videos, and brings them to their stored form."""
