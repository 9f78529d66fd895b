// The transform of a whole tile, by the passes of full_fft_passes.cl.

#if IN_WORKSPACE
#define DECLARE_TILE                                                     \
  __global Complex* const tile =                                         \
      START(workspace, Complex) + (long)group_id() * PADDED(fft_length); \
  GROUP_MEMORY Complex copy[COPIES_BLOCKS ? PADDED(CAPACITY) : 1]
#else
#define DECLARE_TILE __local Complex tile[PADDED(CAPACITY)], *const copy = tile
#endif

#define IN_FREQUENCY 1
#define IN_TIME 2
#define CONVOLUTION 3  // both, and between them a multiplication by the filter

// A convolution's result is conjugated. With `is_adjoint`, so is its filter.
INLINE void transform(TILE_MEMORY Complex* tile, GROUP_MEMORY Complex* copy, const Fft fft,
                      const __global pair* filter, const int steps, const bool is_adjoint) {
  const uint length = fft.length.size, all = length << fft.lines_shift;
  const uint count = IN_WORKSPACE ? fft.together : all;
  tile_barrier();
  if (IN_WORKSPACE && (steps & IN_FREQUENCY))
    tile_passes(tile, 0, all, fft, 0, fft.outer_passes, length, fft.block, false);
  NO_UNROLL
  for (uint start = 0; start < all; start += count) {
#if COPIES_BLOCKS
    __local Complex* const work = copy;
    const uint first = 0;
    NO_UNROLL
    for (uint place = thread_id(); place < count; place += LOADS * GROUP_SIZE) {
      Complex z[LOADS];
      EACH(k, LOADS) z[k] = tile[PADDED(start + min(place + k * GROUP_SIZE, count - 1))];
      EACH(k, LOADS) {
        if (place + k * GROUP_SIZE < count) copy[PADDED(place + k * GROUP_SIZE)] = z[k];
      }
    }
    tile_barrier();
#else
    TILE_MEMORY Complex* const work = tile;
    const uint first = start;
#endif
    if (steps & IN_FREQUENCY)
      block_passes(work, first, count, fft, fft.outer_passes, fft.passes, fft.block, 1, false);
    if (steps == CONVOLUTION) {
      UNROLL_SOME
      for (uint place = thread_id(); place < count; place += GROUP_SIZE) {
        const pair w = filter[start + place - quotient(place, fft.length) * length];
        work[PADDED(first + place)] =
            complex_conj(complex_mul(work[PADDED(first + place)], is_adjoint ? pair_conj(w) : w));
      }
      tile_barrier();
    }
    if (steps & IN_TIME)
      block_passes(work, first, count, fft, fft.outer_passes, fft.passes, fft.block, 1, true);
#if COPIES_BLOCKS
    EACH_OF_GROUP(place, count) tile[PADDED(start + place)] = copy[PADDED(place)];
    tile_barrier();
#endif
  }
  if (IN_WORKSPACE && (steps & IN_TIME))
    tile_passes(tile, 0, all, fft, 0, fft.outer_passes, length, fft.block, true);
}
