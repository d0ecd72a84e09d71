"""Fourier transforms, with one line of the batch in each lane of a vector."""
