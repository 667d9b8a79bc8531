"""Tables and HDF5 files, and the blocks of rows that each rank takes from them."""
