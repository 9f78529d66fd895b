// The full FFT of a tile of lines, for an axis that keeps many modes. The length is an argument, so
// one program serves them all.
//
// A line of N complex points goes through an in-place FFT. A real line is packed first, with two
// neighbouring points in each complex number. With W = exp(-2 pi i / N), its transform is then
//
//   Z[k] = sum over m of z[m] W^(2 m k),
//
// and mode k follows from Z[k] and Z[-k]. For an even N that is an FFT of length N / 2.
//
// With BLUESTEIN, N has a large prime factor. Since 2 m k = m^2 + k^2 - (k - m)^2, the sum is a
// convolution between two multiplications by a chirp. Its FFTs need only be as long as the points
// and the kept modes together. spectral_chirp makes the tables.
//
// Decimation in frequency leaves the bins in digit-reversed order, and decimation in time takes
// them so. Nothing is ever sorted. Every FFT runs forward: conjugating before and after inverts it.
//
// The tile is in local memory, or with IN_WORKSPACE in a work-group's part of a global array. Then
// the outer passes split a line into blocks, and the inner ones take a block at a time: in a CPU's
// first-level cache, or on a GPU in local memory. CAPACITY is the size of that memory.

typedef struct {
  Axis circle;     // of the FFT's own length
  Divisor length;  // the same
  long radices;    // four bits for each pass hold its radix less one, from the first on
  int passes, outer_passes;
  int block;        // the length that the outer passes leave
  int together;     // the numbers, in whole blocks, that go through the inner passes together
  Divisor points;   // complex numbers in a line
  int bin_step;     // from the bin of one frequency to that of the next
  int lines_shift;  // a tile has 2 to this power lines, or packs of lines
} Fft;

#define FFT_PARAMETERS                                                                          \
  int fft_length, int fft_multiplier, int fft_shift, real fft_unit_angle, long radices,         \
      int passes, int outer_passes, int block, int together, int points, int points_multiplier, \
      int points_shift, int bin_step, int lines_shift
#define FFT                                        \
  {{fft_length, 0, 0, 0, 0, 0, fft_unit_angle, 0}, \
   {fft_length, fft_multiplier, fft_shift},        \
   radices,                                        \
   passes,                                         \
   outer_passes,                                   \
   block,                                          \
   together,                                       \
   {points, points_multiplier, points_shift},      \
   bin_step,                                       \
   lines_shift}

#if IN_WORKSPACE
#define TILE_MEMORY __global
#else
#define TILE_MEMORY __local
#endif
#define LOADS (FEW_REGISTERS ? 4 : 8)  // that a work-item has in flight
#define COPIES_BLOCKS (IN_WORKSPACE && GROUP_SIZE > 1)

// The gaps keep strides of 16 and 256 on different banks, or in different sets of a cache.
// A length without such strides is faster with no gaps.
#define PADDED(place) ((place) + (HAS_GAPS ? ((place) >> 4) + ((place) >> 8) : 0))

#define EACH_OF_GROUP(task, count) \
  NO_UNROLL                        \
  for (uint task = thread_id(); task < (count); task += GROUP_SIZE)

INLINE void tile_barrier(void) {
  if (GROUP_SIZE > 1) barrier(CLK_LOCAL_MEM_FENCE | (IN_WORKSPACE ? CLK_GLOBAL_MEM_FENCE : 0));
}

INLINE int radix_of(const Fft fft, int pass) { return (fft.radices >> 4 * pass & 15) + 1; }

#define RECIPROCALS(n) -1u / (n) + 1, -1u / (n + 1) + 1, -1u / (n + 2) + 1, -1u / (n + 3) + 1
__constant uint RADIX_RECIPROCALS[] = {RECIPROCALS(1), RECIPROCALS(5), RECIPROCALS(9),
                                       RECIPROCALS(13)};

// Where in a line the transform has this frequency.
INLINE uint place_of(const Fft fft, int frequency) {
  uint bin = frequency * fft.bin_step + (frequency < 0 ? fft.length.size : 0);
  if (bin == fft.length.size) bin = 0;
  if (BLUESTEIN) return bin;
  uint place = 0;
  for (int pass = 0; pass < fft.passes; pass++) {
    const uint radix = radix_of(fft, pass), rest = mul_hi(bin, RADIX_RECIPROCALS[radix - 1]);
    place = (place - rest) * radix + bin;
    bin = rest;
  }
  return place;
}

// Multiplies z[r] by the twiddle of r times `point`. Few products lead to each, for accuracy.
INLINE void twist(Complex* z, const int radix, const Axis circle, int point) {
  pair w[16];
  w[1] = twiddle_at(circle, point, 1);
  if (radix > 8) w[4] = twiddle_at(circle, point, 4);
  UNROLL
  for (int r = 1; r < 16; r++) {
    if (r >= radix) continue;
    const int low = r < 4 ? 1 : r % 4 ? r % 4 : 4;
    if (r == 4 && radix <= 8) w[4] = pair_mul(w[2], w[2]);
    if (r != low) w[r] = pair_mul(w[r - low], w[low]);
    z[r] = complex_mul(z[r], w[r]);
  }
}
