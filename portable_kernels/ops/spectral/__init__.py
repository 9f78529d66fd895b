"""The spectral convolution of Fourier neural operators."""
