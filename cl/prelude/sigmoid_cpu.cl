// The logistic function of floats. A CPU's `exp` is a call, around which the row's registers would
// be stored and loaded again.

// 2^t is 2^n times the Taylor series of 2^(t - n), for the nearest whole n. At 128 it is infinite.
INLINE pack sigmoid(pack x) {
  const pack t = clamp(x * -M_LOG2E_F, -125.0f, 128.0f);
  const pack shifted = t + 0x1.8p23f, fraction = t - (shifted - 0x1.8p23f);
  const float terms[] = {
      1.5403530e-4f, 1.3333558e-3f, 9.6181291e-3f, 5.5504109e-2f, 2.4022651e-1f, 6.9314718e-1f, 1};
  pack power = terms[0];
  UNROLL
  for (int k = 1; k < 7; k++) power = fma(power, fraction, (pack)terms[k]);
  return 1 / (1 + AS_PACK(float, AS_PACK(uint, power) + (AS_PACK(uint, shifted) << 23)));
}
