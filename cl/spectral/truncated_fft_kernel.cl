// The truncated FFT along one axis: from the lines of x to a spectrum of [modes, lines].
//
// A work-group has one block of modes, for `tiles` consecutive tiles of lines. With FEW_REGISTERS
// it has one tile, or the compiler would keep what the tiles have in common in registers.

// The PARTS partial sums of a mode are reduced in the tile's memory.
#define PARTS_PITCH (PARTS | 1)
#define PARTS_SIZE (PARTS > 1 ? MODES * LINES * PARTS_PITCH : 0)

INLINE void store_mode(__global spectrum_bits* spectrum, const Lines lines, const Axis axis,
                       int mode, int line, Complex sum) {
  if (mode >= axis.modes) return;
  const index first = lines.first + line * VECTOR;
  spectrum_store_lanes(spectrum + 2 * (mode * lines.count + first), lines.count - first,
                       complex_scaled(sum, scale_of(axis, axis.lowest + mode)));
}

KERNEL spectral_truncated_fft(UNALIASED_INPUT(x), OUTPUT(spectrum), AXIS_PARAMETERS(axis),
                              LINES_PARAMETERS, int tiles) {
  GROUP_MEMORY Complex tile[TILE_SIZE > PARTS_SIZE ? TILE_SIZE : PARTS_SIZE];
  GROUP_MEMORY Twiddle twiddles[TWIDDLE_COUNT];
  AXIS(axis);
  __global spectrum_bits* const spectrum = START(spectrum, spectrum_bits);
  const uint blocks = BLOCKED ? CEIL_DIV(axis.modes, MODES) : 1;
  const int block = group_id() % blocks * MODES;
  const index start = (index)(group_id() / blocks) * tiles * TILE_LINES;
  const index end = min(line_count, start + (index)tiles * TILE_LINES);
  fill_twiddles(twiddles, axis, axis.lowest + block, 0);

  NO_UNROLL
  for (index first = start; first < end; first += TILE_LINES) {
    const Lines lines = LINES_FROM(first);
    Sums sums[ITERATIONS(SUM_TASKS)];
    truncated_fft(START(x, const x_bits), lines, axis, axis.lowest + block, tile, twiddles, sums);
    EACH_TASK(it, SUM_TASKS) {
      const SumTask sum_task = sum_task_of(task_at(it));
      EACH_SUM(t, r) {
        const int mode = sum_task.mode + r * RADIX, line = sum_task.line + t * LINE_SETS;
        if (PARTS > 1) {
          tile[(mode * LINES + line) * PARTS_PITCH + sum_task.part] = sums[it].of[t][r];
        } else {
          store_mode(spectrum, lines, axis, block + mode, line, sums[it].of[t][r]);
        }
      }
    }
#if PARTS > 1
    group_barrier();
    EACH_TASK(it, MODES * LINES) {
      const uint task = task_at(it);
      Complex sum = complex_zero();
      EACH(part, PARTS) sum = complex_add(sum, tile[task * PARTS_PITCH + part]);
      store_mode(spectrum, lines, axis, block + task / LINES, task % LINES, sum);
    }
#endif
    group_barrier();
    if (FEW_REGISTERS) break;
  }
}
