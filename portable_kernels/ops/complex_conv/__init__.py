"""The complex convolutions, as implicit products of complex matrices."""
