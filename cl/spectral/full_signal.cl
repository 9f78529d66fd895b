// On a GPU: moves the lines of x into the tile of a full FFT, and the tile into the lines of y.
//
// Constants: PAIRED and ACROSS, as for signal.cl.

// The line and the point of a task. Neighbouring tasks touch neighbouring memory.
INLINE int2 line_and_point(const Fft fft, uint task) {
  if (ACROSS) return (int2)(task & ((1 << fft.lines_shift) - 1), task >> fft.lines_shift);
  const uint line = quotient(task, fft.points);
  return (int2)(line, task - line * fft.points.size);
}

INLINE index point_offset(const Lines lines, const Axis axis, int line, int point) {
  return line_start(lines, line) + (index)point * (IS_REAL ? 2 : 1) * axis.point_step;
}

INLINE void read_lines(const __global x_bits* x, const Lines lines, const Axis axis, const Fft fft,
                       const __global pair* chirp, TILE_MEMORY Complex* tile) {
  const uint all = fft.points.size << fft.lines_shift;
  NO_UNROLL
  for (uint first = thread_id(); first < all; first += LOADS * GROUP_SIZE) {
    pair z[LOADS], w[LOADS];
    EACH(k, LOADS) {
      const int2 own = line_and_point(fft, min(first + k * GROUP_SIZE, all - 1));
      const __global x_bits* const p = x + point_offset(lines, axis, own.x, own.y);
      const index second = 2 * own.y + 1 < axis.length ? axis.point_step : 0;
      z[k] = PAIRED ? x_load_pair(p) : (pair)(x_load_one(p), x_load_one(p + second));
      if (BLUESTEIN) w[k] = chirp[own.y];
    }
    EACH(k, LOADS) {
      const int2 own = line_and_point(fft, min(first + k * GROUP_SIZE, all - 1));
      if (!PAIRED && 2 * own.y + 1 >= axis.length) z[k].y = 0;
      if (BLUESTEIN) z[k] = pair_mul(z[k], w[k]);
      if (first + k * GROUP_SIZE < all) tile[PADDED(own.x * fft.length.size + own.y)] = z[k];
    }
  }
  for (uint line = 0; fft.points.size < fft.length.size && line < 1 << fft.lines_shift; line++) {
    const uint first = line * fft.length.size + fft.points.size;
    EACH_OF_GROUP(place, fft.length.size - fft.points.size) tile[PADDED(first + place)] = 0;
  }
}

// The tile holds the conjugates, and with BLUESTEIN still lacks the chirp.
INLINE void write_lines(__global y_bits* y, const Lines lines, const Axis axis, const Fft fft,
                        const __global pair* chirp, TILE_MEMORY Complex* tile) {
  UNROLL_SOME
  for (uint task = thread_id(); task < fft.points.size << fft.lines_shift; task += GROUP_SIZE) {
    const int2 own = line_and_point(fft, task);
    if (!line_exists(lines, own.x)) continue;
    const pair found = tile[PADDED(own.x * fft.length.size + own.y)];
    const pair z = pair_conj(BLUESTEIN ? pair_mul(found, chirp[own.y]) : found);
    __global y_bits* const p = y + point_offset(lines, axis, own.x, own.y);
    if (PAIRED) {
      y_store_pair(p, z);
    } else {
      y_store_one(p, z.x);
      if (2 * own.y + 1 < axis.length) y_store_one(p + axis.point_step, z.y);
    }
  }
}
