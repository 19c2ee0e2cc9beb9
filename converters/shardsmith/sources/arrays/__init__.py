"""Arrays with one first dimension: `.npz` and HDF5 files, folders of `.npy` files, and arrays in memory."""
