"""Communicators, launching and threads. The only package that imports mpi4py."""
