// Four sums at once, with under half the shuffles of four separate ones. It follows a sub-group
// header that has shuffle_xor() and shuffle_from().

#define SUMS_FOUR 1

// Adds each work-item's value to those of the work-items 4, 8, ... further on in its run of
// `width`.
INLINE real sum_every_fourth(real value, const uint width) {
  UNROLL
  for (uint step = 4; step < SUBGROUP; step *= 2) {
    if (step < width) value += shuffle_xor(value, step);
  }
  return value;
}

// Work-item i gets the sum of values[i % 4] over its aligned run of `width`, at least 4. In the
// first two steps a work-item hands over half of its values, and adds to the other half.
INLINE real deal_four_sums(const real* values, const uint width) {
  const bool odd = local_id() & 1, upper = local_id() & 2;
  const real a = values[0], b = values[1], c = values[2], d = values[3];
  const real low = (odd ? b : a) + shuffle_xor(odd ? a : b, 1u);
  const real high = (odd ? d : c) + shuffle_xor(odd ? c : d, 1u);
  return sum_every_fourth((upper ? high : low) + shuffle_xor(upper ? low : high, 2u), width);
}

// Gives each work-item all four of the sums that were dealt.
INLINE void collect_four_sums(real* values, real dealt) {
  UNROLL
  for (uint k = 0; k < 4; k++) values[k] = shuffle_from(dealt, local_id() % SUBGROUP / 4 * 4 + k);
}
