// From moments to the transform, and the rescaling of rows whose squares leave the range of `real`.
//
// Such a row is measured again, multiplied by a power of two. The scale is the square of its
// `root`, so that the ratio of two scales can be applied without overflowing.
//
// Constants: DIVISOR, CENTRE, ROOT, TINY and SMALLEST (see FloatRange in the planner).

// `epsilon` is eps in the units of x, so that it scales with the row.
#define NO_DIVISOR 0    // x - mean
#define INSIDE_SQRT 1   // sqrt(variance + epsilon^2)
#define OUTSIDE_SQRT 2  // sqrt(variance) + epsilon

// Two values that differ and are at least this large have a square difference above TINY.
// So a tiny variance at such a level means a constant, which needs no scaling and would overflow.
#define SMALL_LEVEL 0x1p-10f

#if STAT_SIZE == 1
#define ANY(condition) (condition)
#else
#define ANY(condition) any(condition)
#endif

// The root of the scale that brings these unscaled moments into range: 1 for nearly every row.
INLINE stat choose_root(const Moments* moments, stat pivot, real epsilon) {
  const stat size = moments->squares * moments->inv_count + epsilon * epsilon;
  const stat level = fmax(fabs(pivot), fabs(moments->centre));
  const stat root = (size < TINY && level < SMALL_LEVEL) ? (stat)ROOT : (stat)1;
  return size < (real)INFINITY ? root : (stat)(1 / ROOT);
}

// The moments of the same values multiplied by ratio * ratio.
INLINE Moments rescale_moments(Moments moments, stat ratio) {
  moments.centre = moments.centre * ratio * ratio;
  moments.sum = moments.sum * ratio * ratio;
  moments.squares = moments.squares * ratio * ratio * ratio * ratio;
#if BACKWARD
  moments.gx_sum = moments.gx_sum * ratio * ratio;
#endif
  return moments;
}

INLINE Transform make_transform(const Moments* moments, stat scale, real epsilon) {
  const stat shift = moments->sum * moments->inv_count;
  stat variance = moments->squares * moments->inv_count;
  if (CENTRE) {
    variance -= shift * shift;
    variance = variance < 0 ? (stat)0 : variance;
  }
  // A positive eps keeps a constant row finite, even when it is too small to survive scaling.
  const real least = epsilon > 0 ? SMALLEST : 0;
  const stat scaled_epsilon = epsilon * scale;
  Transform transform = {scale, moments->centre};
  if (DIVISOR == INSIDE_SQRT) {
    transform.gain = rsqrt(variance + scaled_epsilon * scaled_epsilon + least);
  } else if (DIVISOR == OUTSIDE_SQRT) {
    transform.gain = 1 / (sqrt(variance) + scaled_epsilon + least);
  } else {
    transform.gain = 1 / scale;
  }
  transform.offset = -shift * transform.gain;
#if BACKWARD
  const stat g_mean = moments->g_sum * moments->inv_count;
  stat covariance = moments->gx_sum * moments->inv_count;
  if (CENTRE) covariance -= g_mean * shift;
  // The derivative of the divisor by the variance, times two. At zero, x_hat_gain tends to zero.
  stat divisor_slope = transform.gain;
  if (DIVISOR == OUTSIDE_SQRT) divisor_slope = variance == 0 ? (stat)0 : rsqrt(variance);
  // The square of epsilon may have underflowed, which only a constant row would show.
  transform.g_gain = variance == 0 ? (stat)(1 / epsilon) : transform.gain * scale;
  transform.x_hat_gain = -(covariance * divisor_slope) * transform.g_gain;
  transform.baseline = moments->baseline;
  transform.dx_offset = -g_mean * transform.g_gain;
#endif
  return transform;
}
