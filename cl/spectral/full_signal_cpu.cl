// On a CPU: what full_signal.cl does on a GPU.

INLINE void read_lines(const __global x_bits* x, const Lines lines, const Axis axis, const Fft fft,
                       const __global pair* chirp, __global Complex* tile) {
  tile[PADDED(fft.points.size - 1)] = complex_zero();  // an odd real line fills only half of it
  read_tile(x, lines, axis, 0, tile);
  for (int point = 0; BLUESTEIN && point < fft.points.size; point++)
    tile[PADDED(point)] = complex_mul(tile[PADDED(point)], chirp[point]);
  for (uint point = fft.points.size; point < fft.length.size; point++)
    tile[PADDED(point)] = complex_zero();
}

INLINE void write_lines(__global y_bits* y, const Lines lines, const Axis axis, const Fft fft,
                        const __global pair* chirp, __global Complex* tile) {
  for (int point = 0; point < fft.points.size; point++) {
    const Complex found = tile[PADDED(point)];
    tile[PADDED(point)] = complex_conj(BLUESTEIN ? complex_mul(found, chirp[point]) : found);
  }
  write_tile(y, lines, axis, 0, tile);
}
