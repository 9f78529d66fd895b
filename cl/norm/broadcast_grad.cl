// The gradient of one parameter that is broadcast in any way, from the partial gradients of
// backward.cl. With A for the sums of dy * x_hat and B for those of dy, it is the sum of
//
//   A * (1 + scale)                          for the weight
//   B * (1 + scale)                          for the bias
//   A * (WEIGHT_OFFSET + weight) + B * bias  for the scale
//   B                                        for the shift
//
// A team owns one element of it, and its lanes share out the terms.
//
// Constants: TAKES_A, TAKES_B, and HAS_WEIGHT, HAS_BIAS and HAS_SCALE for the factors that it
// takes; KEPT and SUMMED (initialisers of the gradient's axes and of the others, from
// SIZE_PARAMETERS).

#define IN_FLIGHT 4

// B begins `second` elements after A.
KERNEL norm_broadcast_grad(INPUT(partial_grad), INPUT(weight), INPUT(bias), INPUT(scale),
                           OUTPUT(gradient), index elements, index terms, index second,
                           SIZE_PARAMETERS) {
  TEAM_SCRATCH(scratch, 1, 1);
#define AT(array, offset) array##_load_one(START(array, array##_bits) + at.array + (offset))
  const Axis kept[] = KEPT, summed[] = SUMMED;
  const index element = (index)group_id() * TEAMS + team_id();
  const bool active = element < elements;
  const Offsets zero = {0};
  const Offsets origin = unravel(zero, kept, sizeof(kept) / sizeof(Axis), active ? element : 0);

  real sum = 0, error = 0;  // Kahan's sum, of short plain ones
  for (index first = lane_id(); active && first < terms; first += LANES * IN_FLIGHT) {
    real term = -error;
    UNROLL
    for (int k = 0; k < IN_FLIGHT; k++) {
      const index number = first + k * LANES;
      const Offsets at =
          unravel(origin, summed, sizeof(summed) / sizeof(Axis), min(number, terms - 1));
      real value = 0;
      if (TAKES_A) value = AT(partial_grad, 0) * (HAS_WEIGHT ? WEIGHT_OFFSET + AT(weight, 0) : 1);
      if (TAKES_B) value += AT(partial_grad, second) * (HAS_BIAS ? AT(bias, 0) : 1);
      if (HAS_SCALE) value *= 1 + AT(scale, 0);
      term += number < terms ? value : 0;
    }
    const real total = sum + term;
    error = isfinite(total) ? (total - sum) - term : 0;
    sum = total;
  }
  team_sum(&sum, 1, scratch, 0);
  if (active && lane_id() == 0)
    gradient_store_one(START(gradient, gradient_bits) + origin.gradient, sum);
}
