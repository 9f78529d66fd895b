// Passes of the full FFT. A program holds a copy of this file for the tile and one for a block,
// which may be in different kinds of memory.
//
// Constants, for this copy only: PASSES (the function's name), MEMORY. EACH_RADIX(case) lists each
// radix, and then the passes in registers that make its butterfly.

#define BUTTERFLIES PASTE(PASSES, _of_radix)

INLINE void BUTTERFLIES(MEMORY Complex* work, uint first, uint count, const Fft fft, uint stride,
                        const int radix, const bool in_time) {
  const int point_step = fft.length.size / (stride * radix);
  EACH_OF_GROUP(task, count / radix) {
    const uint point = task % stride, start = first + (task - point) * radix + point;
    Complex z[16];
    EACH(r, 16) {
      if (r < radix) z[r] = work[PADDED(start + r * stride)];
    }
    if (in_time && stride > 1) twist(z, radix, fft.circle, point * point_step);
#define BUTTERFLY(size, first_pass, second_pass) \
  if (radix == size) first_pass(z), second_pass(z);
    EACH_RADIX(BUTTERFLY)
#undef BUTTERFLY
    if (!in_time && stride > 1) twist(z, radix, fft.circle, point * point_step);
    EACH(r, 16) {
      if (r < radix) work[PADDED(start + r * stride)] = z[r];
    }
  }
}

// The passes from `from` up to `to`, on `count` numbers from `first` on. Those passes split pieces
// of length `longest` into pieces of length `shortest`, or `in_time` join them, in the reverse
// order.
INLINE void PASSES(MEMORY Complex* work, uint first, uint count, const Fft fft, int from, int to,
                   uint longest, uint shortest, const bool in_time) {
  uint stride = in_time ? shortest : longest;
  NO_UNROLL
  for (int done = 0; done < to - from; done++) {
    const int radix = radix_of(fft, in_time ? to - 1 - done : from + done);
    if (!in_time) stride /= radix;
#define PASS(size, first_pass, second_pass) \
  if (radix == size) BUTTERFLIES(work, first, count, fft, stride, size, in_time);
    EACH_RADIX(PASS)
#undef PASS
    if (in_time) stride *= radix;
    tile_barrier();
  }
}

#undef BUTTERFLIES
