"""Videos, as folders of images or as files."""
