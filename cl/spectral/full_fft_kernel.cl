// The full FFT along one axis, truncated as it stores, or with INVERSE padded as it loads.
//
// Each of the `groups` work-groups takes every `groups`-th tile. A task between the tile and the
// spectrum is one mode of one line. If a real line's FFT has half its length, modes k and N / 2 - k
// come from the same two bins, and are one task.

#define MODES_AHEAD 8  // by which a CPU's prefetches lead

typedef struct {
  int line, mode, frequency;
  int partner;         // the task's other mode, or 0
  uint place, mirror;  // in the tile, of the frequency and of its negative
  index first;         // the line's number among all
} ModeTask;

INLINE bool has_partners(const Axis axis, const Fft fft) {
  return IS_REAL && !BLUESTEIN && fft.bin_step == 1;
}

INLINE uint mode_tasks(const Axis axis, const Fft fft) {
  const int modes =
      has_partners(axis, fft) ? min(axis.modes, (int)fft.points.size / 2 + 1) : axis.modes;
  return modes << fft.lines_shift;
}

INLINE ModeTask mode_task(const Lines lines, const Axis axis, const Fft fft, uint task) {
  const int line = task & ((1 << fft.lines_shift) - 1), mode = task >> fft.lines_shift;
  const int frequency = axis.lowest + mode, partner = (int)fft.points.size - mode;
  const bool is_paired = has_partners(axis, fft) && mode < partner && partner < axis.modes;
  const uint start = line * fft.length.size, place = start + place_of(fft, frequency);
  const uint mirror = IS_REAL ? start + place_of(fft, -frequency) : place;
  const ModeTask found = {line,
                          mode,
                          frequency,
                          is_paired ? partner : 0,
                          PADDED(place),
                          PADDED(mirror),
                          lines.first + line * VECTOR};
  return found;
}

INLINE index mode_offset(const Lines lines, const ModeTask task, int mode) {
  return 2 * (mode * lines.count + task.first);
}

INLINE void prefetch_modes(const __global spectrum_bits* spectrum, const Lines lines,
                           const ModeTask task) {
  EACH(k, VECTOR > 1 ? 2 : 0) {
    prefetch_line(spectrum + mode_offset(lines, task, task.mode + MODES_AHEAD) + k * VECTOR);
    if (task.partner)
      prefetch_line(spectrum + mode_offset(lines, task, task.partner - MODES_AHEAD) + k * VECTOR);
  }
}

INLINE RealTwiddle unpacking(const Axis axis, int frequency) {
  const pair even = leaked((pair)(1, 0), axis, 0, frequency);
  return real_twiddle(even, leaked(twiddle_at(axis, frequency, 1), axis, 1, frequency));
}

#if INVERSE
INLINE Complex load_mode(const __global spectrum_bits* spectrum, const Bias bias, const Lines lines,
                         const Axis axis, const ModeTask task, int mode) {
  const int frequency = axis.lowest + mode;
  Complex z =
      spectrum_load_lanes(spectrum + mode_offset(lines, task, mode), lines.count - task.first);
  if (BIAS_REALS && frequency == 0) z = with_bias(z, bias, task.first);
  return complex_scaled(z, scale_of(axis, frequency));
}

// The tile gets the conjugate of each bin, or with BLUESTEIN the bin by the chirp's conjugate.
INLINE void load_modes(const __global spectrum_bits* spectrum, const Bias bias, const Lines lines,
                       const Axis axis, const Fft fft, const __global pair* chirp,
                       TILE_MEMORY Complex* tile) {
  EACH_OF_GROUP(place, fft.length.size << fft.lines_shift) tile[PADDED(place)] = complex_zero();
  tile_barrier();
  EACH_OF_GROUP(number, mode_tasks(axis, fft)) {
    const ModeTask task = mode_task(lines, axis, fft, number);
    prefetch_modes(spectrum, lines, task);
    Complex bin = load_mode(spectrum, bias, lines, axis, task, task.mode), mirror = complex_zero();
#if IS_REAL
    const Complex other =
        task.partner ? load_mode(spectrum, bias, lines, axis, task, task.partner) : mirror;
    const RealTwiddle w = unpacking(axis, task.frequency);
    mirror = complex_mul(complex_conj(bin), w.hi);
    bin = complex_mul(bin, pair_conj(w.lo));
    if (task.partner) {
      const RealTwiddle v = unpacking(axis, task.partner);
      bin = complex_fma(complex_conj(other), v.hi, bin);
      mirror = complex_fma(other, pair_conj(v.lo), mirror);
    }
    if (task.place == task.mirror) bin = mirror = complex_add(bin, mirror);
#endif
    const pair turn = BLUESTEIN ? pair_conj(chirp[abs(task.frequency)]) : 0;
    tile[task.place] = BLUESTEIN ? complex_mul(bin, turn) : complex_conj(bin);
    if (IS_REAL) tile[task.mirror] = BLUESTEIN ? complex_mul(mirror, turn) : complex_conj(mirror);
  }
}
#else
INLINE void store_mode(__global spectrum_bits* spectrum, const Lines lines, const Axis axis,
                       const ModeTask task, int mode, Complex z, Complex mirror) {
  const int frequency = axis.lowest + mode;
  if (IS_REAL) {
    const RealTwiddle w = unpacking(axis, frequency);
    z = complex_fma(complex_conj(mirror), w.hi, complex_mul(z, w.lo));
  }
  spectrum_store_lanes(spectrum + mode_offset(lines, task, mode), lines.count - task.first,
                       complex_scaled(z, scale_of(axis, frequency)));
}

INLINE void store_modes(__global spectrum_bits* spectrum, const Lines lines, const Axis axis,
                        const Fft fft, const __global pair* chirp, TILE_MEMORY Complex* tile) {
  EACH_OF_GROUP(number, mode_tasks(axis, fft)) {
    const ModeTask task = mode_task(lines, axis, fft, number);
    prefetch_modes(spectrum, lines, task);
    Complex bin = tile[task.place], mirror = tile[task.mirror];
    if (BLUESTEIN) {
      const pair turn = chirp[abs(task.frequency)];
      bin = complex_mul(complex_conj(bin), turn), mirror = complex_mul(complex_conj(mirror), turn);
    }
    store_mode(spectrum, lines, axis, task, task.mode, bin, mirror);
    if (task.partner) store_mode(spectrum, lines, axis, task, task.partner, mirror, bin);
  }
}
#endif

KERNEL spectral_full_fft(UNALIASED_INPUT(source), INPUT(bias), UNALIASED_INPUT(tables),
                         OUTPUT(workspace), OUTPUT(target), AXIS_PARAMETERS(axis), LINES_PARAMETERS,
                         BIAS_PARAMETERS, FFT_PARAMETERS, int groups) {
  DECLARE_TILE;
  AXIS(axis);
  const Fft fft = FFT;
  const __global pair *const filter = START(tables, const pair), *const chirp = filter + fft_length;
  const int tile_lines = VECTOR << lines_shift;
  NO_UNROLL
  for (index first = (index)group_id() * tile_lines; first < line_count;
       first += (index)groups * tile_lines) {
    const Lines lines = LINES_FROM(first);
#if INVERSE
    const Bias bias = BIAS;
    load_modes(START(source, const spectrum_bits), bias, lines, axis, fft, chirp, tile);
    transform(tile, copy, fft, filter, BLUESTEIN ? CONVOLUTION : IN_TIME, true);
    write_lines(START(target, y_bits), lines, axis, fft, chirp, tile);
#else
    read_lines(START(source, const x_bits), lines, axis, fft, chirp, tile);
    transform(tile, copy, fft, filter, BLUESTEIN ? CONVOLUTION : IN_FREQUENCY, false);
    store_modes(START(target, spectrum_bits), lines, axis, fft, chirp, tile);
#endif
    if (!IN_WORKSPACE) break;  // there is then a work-group for each tile
    tile_barrier();
  }
}
