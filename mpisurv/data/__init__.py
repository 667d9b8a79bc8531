"""Stored rows: HDF5 files, blocks and folds, and the passes over them."""
