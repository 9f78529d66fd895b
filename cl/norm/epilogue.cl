// What becomes of the normalised value x_hat, and the derivatives of that. Each step is optional:
//
//   y = x_hat * (WEIGHT_OFFSET + weight) + bias
//   y = y * (1 + scale) + shift
//   y = silu(y), or y * silu(gate)
//
// Constants: WEIGHT_OFFSET, HAS_OFFSET, HAS_WEIGHT, HAS_BIAS, HAS_SCALE, HAS_SHIFT, HAS_SILU and
// HAS_GATE. A program may lack the arrays that it does not use.

// x_hat = (x * scale - centre) * gain + offset, where this scale is the power of two of
// transform.cl dx = (dy * factor - baseline) * g_gain + x_hat * x_hat_gain + dx_offset
typedef struct {
  stat scale, centre, gain, offset;
#if BACKWARD
  stat baseline, g_gain, x_hat_gain, dx_offset;
#endif
} Transform;

// The fused operations are spelt out, so that an element gets the same bits as a pack or an edge.
INLINE pack to_x_hat(pack scaled, const Transform* transform) {
  const pack gain = transform->gain, offset = transform->offset;
  return CENTRE ? fma(scaled - transform->centre, gain, offset) : scaled * gain;
}

INLINE pack weight_at(const RowIterator* iter, Position pos) {
  if (!HAS_WEIGHT) return 1;
  return HAS_OFFSET ? READ(weight, pos) + WEIGHT_OFFSET : READ(weight, pos);
}

INLINE pack affine(pack x_hat, const RowIterator* iter, Position pos) {
#if HAS_BIAS
  return fma(x_hat, weight_at(iter, pos), READ(bias, pos));
#else
  return x_hat * weight_at(iter, pos);
#endif
}

// 1 + scale
INLINE pack modulation_at(const RowIterator* iter, Position pos) {
#if HAS_SCALE
  return 1 + READ(scale, pos);
#else
  return 1;
#endif
}

INLINE pack modulate(pack y, const RowIterator* iter, Position pos) {
#if HAS_SHIFT
  return fma(y, modulation_at(iter, pos), READ(shift, pos));
#else
  return y * modulation_at(iter, pos);
#endif
}

// The derivative by x_hat of what comes before any SiLU.
#define HAS_FACTOR (HAS_WEIGHT || HAS_SCALE)
INLINE pack factor_at(const RowIterator* iter, Position pos) {
  return weight_at(iter, pos) * modulation_at(iter, pos);
}

#if HAS_SILU || HAS_GATE
INLINE pack silu(pack x) { return x * sigmoid(x); }

// The derivative of silu at x, whose sigmoid is s.
INLINE pack silu_slope(pack x, pack s) { return fma(x * s, 1 - s, s); }
#endif
