"""A dataset on disk: its manifest, index and versions, and how a new version is published."""
