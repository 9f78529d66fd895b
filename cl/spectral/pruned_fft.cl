// The pruned FFT of a tile of lines: what the truncated FFT and the padded inverse FFT share.
//
// A line of N points is read as RADIX rows of P = N / RADIX, so point p + P q is in row q. With
// W = exp(-2 pi i / N), the mode of frequency k is
//
//   sum over p of W^(p k) F_p[k mod RADIX],   F_p the FFT of the RADIX values in column p.
//
// The FFTs run in registers, and the sum is formed for the kept k alone, so no butterfly feeds a
// dropped mode (Sorensen and Burrus's transform decomposition). RADIX 1 is the direct DFT.
//
// A real line has two neighbouring points in each column, as the real and the imaginary part, which
// halves the FFTs. Their spectra are symmetric, so F[k] and conj F[-k] suffice to separate them,
// and the twiddles do that on the way.
//
// The inverse should ignore the imaginary parts at frequency zero and at Nyquist's. Some of cuFFT's
// plans subtract each from the other's real part, and with LEAKS so does this, for models that were
// trained on them. It needs an even P, so that a column's points are all even or all odd.
//
// A tile is a chunk of columns of LINES lines. On a CPU each of those is a pack of VECTOR lines.
//
// Constants: IS_REAL; WIDTH (real numbers in a row of a chunk), COLUMNS (at least half of that),
// CHUNKED (a row may be longer or shorter than WIDTH); MODES (in a block), BLOCKED (there may be
// several blocks); LINES; and, to keep neighbouring work-items on different banks, the distances
// ROW_PITCH and COLUMN_PITCH in the tile and MODE_PITCH between the modes of two lines.

#define CHUNK_POINTS (WIDTH / POINT_REALS)
#define TILE_SIZE (RADIX * ROW_PITCH)
#define TWIDDLE_PITCH (COLUMNS | 1)
#define TWIDDLE_COUNT (MODES * TWIDDLE_PITCH)

INLINE void fft(Complex* z) {
  first_pass(z);
  second_pass(z);
  third_pass(z);
}

// Without the factor 1 / RADIX. Swapping the parts before and after reverses the direction.
INLINE void inverse_fft(Complex* z) {
  EACH(j, RADIX) z[j] = complex_of(z[j].y, z[j].x);
  fft(z);
  EACH(j, RADIX) z[j] = complex_of(z[j].y, z[j].x);
}

INLINE int tile_index(int row, int column, int line) {
  return row * ROW_PITCH + column * COLUMN_PITCH + line;
}

// The real number at `position` in a row, whether that is a point or one of a point's two parts.
INLINE GROUP_MEMORY pack* tile_part(GROUP_MEMORY Complex* tile, uint row, uint position, int line) {
  return (GROUP_MEMORY pack*)(tile + tile_index(row, position / 2, line)) + position % 2;
}

INLINE int row_points(const Axis axis) { return CHUNKED ? axis.length / RADIX : CHUNK_POINTS; }

// The real numbers that exist in a row of the chunk that starts at point `first`.
INLINE int live_width(const Axis axis, int first) {
  return CHUNKED ? min(WIDTH, (row_points(axis) - first) * POINT_REALS) : WIDTH;
}

// The line and column of a task, which has one column or one of `columns` sets of them.
// Neighbouring tasks touch neighbouring memory.
INLINE int2 line_and_column(uint task, const uint columns) {
  return STAGED || ACROSS ? (int2)(task % LINES, task / LINES)
                          : (int2)(task / columns, task % columns);
}

INLINE int bin_of(int frequency) { return (frequency % RADIX + RADIX) % RADIX; }

// A Twiddle multiplies F[k] of a column. For a real line it has a second factor, for conj F[-k].
// With RADIX 1 a real line has no spectra to separate, and the factors are those of the column's
// two points.
#if IS_REAL
typedef RealTwiddle Twiddle;

INLINE Twiddle twiddle_of(const Axis axis, int column, int frequency) {
  const pair even = leaky_twiddle(axis, 2 * column, frequency);
  const pair odd = leaky_twiddle(axis, 2 * column + 1, frequency);
  return RADIX == 1 ? (Twiddle)(even, odd) : real_twiddle(even, odd);
}
#else
typedef pair Twiddle;

INLINE Twiddle twiddle_of(const Axis axis, int column, int frequency) {
  return leaky_twiddle(axis, column, frequency);
}
#endif

// For the block of modes from `frequency` on, and the chunk from point `first` on. The first
// chunk's table serves every other, whose own start adds one factor to each mode.
INLINE void fill_twiddles(GROUP_MEMORY Twiddle* twiddles, const Axis axis, int frequency,
                          int first) {
  NO_UNROLL
  for (uint entry = thread_id(); entry < MODES * COLUMNS; entry += GROUP_SIZE) {
    const int mode = entry % MODES, column = entry / MODES;
    twiddles[mode * TWIDDLE_PITCH + column] =
        twiddle_of(axis, first * POINT_REALS / 2 + column, frequency + mode);
  }
}
