// The zero-padded inverse FFT along one axis: from a spectrum of [modes, lines] to lines of y.
//
// A work-group has `tiles` consecutive tiles, in which the chunks of the same lines follow each
// other.

INLINE Complex read_mode(const __global spectrum_bits* spectrum, const Lines lines, const Axis axis,
                         int block, uint task) {
  const int mode = block + task / LINES;
  const index number = lines.first + task % LINES * VECTOR;
  const __global spectrum_bits* p = spectrum + 2 * (mode * lines.count + number);
  if (VECTOR > 1)
    EACH(k, 2) prefetch_line(p + 2 * TILE_LINES + k * VECTOR);
  return spectrum_load_lanes(p, mode < axis.modes ? lines.count - number : 0);
}

INLINE void load_modes(const __global spectrum_bits* spectrum, const Bias bias, const Lines lines,
                       const Axis axis, int first, int block, GROUP_MEMORY Complex* modes) {
#if GROUP_SIZE > 1
  Complex values[ITERATIONS(MODES * LINES)];  // issues all loads before the first use
  EACH_TASK(it, MODES * LINES) {
    values[it] = read_mode(spectrum, lines, axis, block, task_at(it));
  }
#endif
  EACH_TASK(it, MODES * LINES) {
    const int mode = task_at(it) / LINES, line = task_at(it) % LINES;
    const int frequency = axis.lowest + block + mode;
#if GROUP_SIZE > 1
    Complex value = values[it];
#else
    Complex value = read_mode(spectrum, lines, axis, block, task_at(it));
#endif
    if (BIAS_REALS && frequency == 0) value = with_bias(value, bias, lines.first + line * VECTOR);
    modes[line * MODE_PITCH + mode] = scaled_mode(value, axis, first, frequency);
  }
}

KERNEL spectral_padded_ifft(UNALIASED_INPUT(spectrum), INPUT(bias), OUTPUT(y),
                            AXIS_PARAMETERS(axis), LINES_PARAMETERS, int tiles, BIAS_PARAMETERS) {
  GROUP_MEMORY Complex tile[STAGED ? TILE_SIZE : 1], modes[LINES * MODE_PITCH];
  GROUP_MEMORY Twiddle twiddles[TWIDDLE_COUNT];
  AXIS(axis);
  const __global spectrum_bits* const spectrum = START(spectrum, const spectrum_bits);
  __global y_bits* const y = START(y, y_bits);
  const int all_modes = BLOCKED ? axis.modes : MODES;
  const bool refills = all_modes > MODES;  // the table, for every block of every tile
  const Bias bias = BIAS;
  const int chunks = CEIL_DIV(row_points(axis), CHUNK_POINTS);
  const index start = (index)group_id() * tiles;
  const index end = min(CEIL_DIV(line_count, TILE_LINES) * chunks, start + tiles);

  NO_UNROLL
  for (index number = start; number < end; number++) {
    const Lines lines = LINES_FROM(number / chunks * TILE_LINES);
    const int first = number % chunks * CHUNK_POINTS;
    Bins totals[BLOCKED ? ITERATIONS(COLUMN_TASKS) : 1];
#if BLOCKED
    EACH_TASK(it, COLUMN_TASKS)
      EACH_BIN(c, bin) totals[it].of[c][bin] = complex_zero();
#endif
    NO_UNROLL
    for (int block = 0; block < all_modes; block += MODES) {
      load_modes(spectrum, bias, lines, axis, refills ? 0 : first, block, modes);
      if (refills || number == start) {
        fill_twiddles(twiddles, axis, axis.lowest + block, refills ? first : 0);
      }
      group_barrier();
      padded_ifft(y, lines, axis, first, modes, twiddles, tile, totals, block + MODES >= all_modes);
      group_barrier();
    }
#if STAGED
    write_tile(y, lines, axis, first, tile);
    group_barrier();
#endif
  }
}
