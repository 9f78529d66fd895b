// The bias is a constant over the grid, so it joins the spectrum at frequency zero.
//
// Constant: BIAS_REALS, 0 without one, 1 if it is real and 2 if it is complex.

INLINE pair bias_at(const __global bias_bits* p) {
  return BIAS_REALS == 2 ? bias_load_pair(p) : (pair)(BIAS_REALS ? bias_load_one(p) : 0, 0);
}

// The `count` lines from `biased` on are [batch, channels] at frequency zero of the other axes.
typedef struct {
  const __global bias_bits* first;
  index stride, channels, biased, count;
} Bias;

#define BIAS_PARAMETERS index bias_stride, index channels, index biased, index bias_count
#define BIAS {START(bias, const bias_bits), bias_stride, channels, biased, bias_count}

INLINE Complex with_bias(Complex mode, const Bias bias, index line) {
  PackParts x = {mode.x}, y = {mode.y};
  for (int k = 0; k < VECTOR; k++) {
    const index position = line + k - bias.biased;
    if (position < 0 || position >= bias.count) continue;
    const pair value = bias_at(bias.first + position % bias.channels * bias.stride);
    x.part[k] += value.x, y.part[k] += value.y;
  }
  return complex_of(x.whole, y.whole);
}
