// The true residual. `forces` gets K u and then loses the loads, all in wide numbers, with the
// components of a node together.

// Young's modulus of each cube, relative to the solid's. `density` may be `moduli` itself.
KERNEL interpolate(INPUT(density), OUTPUT(moduli), OUTPUT(scale), index count, int is_wide,
                   float penalty, float penalty_low, float least, float least_low) {
  const wide floor = wide_of(least, least_low), range = wide_add(wide_of(1, 0), -floor);
  EACH(e, count) {
    const wide rho = is_wide ? IN(density, wide)[e] : wide_of(IN(density, float)[e], 0);
    const wide power = penalty == 3 && penalty_low == 0
                           ? wide_multiply(rho, wide_multiply(rho, rho))
                           : wide_power(rho, wide_of(penalty, penalty_low));
    const wide modulus = wide_fma(power, range, floor);
    START(moduli, wide)[e] = modulus;
    START(scale, float)[e] = narrowed(modulus);
  }
}

// K u from the dense ke, a node for each work-item. Doubles take the grid kernels instead.
KERNEL wide_product(INPUT(u), INPUT(moduli), INPUT(ke), OUTPUT(forces), SIZE(nodes)) {
  const int3 nodes = SIZE_OF(nodes), cubes = nodes - 1;
  EACH(n, count_of(nodes)) {
    const int3 at = coordinates_of(n, nodes);
    wide total[3] = {0, 0, 0};
    NO_UNROLL
    for (int a = 0; a < 8; a++) {
      const int3 cube = at - corner_at(a);
      if (!is_within(cube, cubes)) continue;
      wide sum[3] = {0, 0, 0};
      NO_UNROLL
      for (int b = 0; b < 8; b++) EACH_AXIS(j) {
          const index other = index_of(cube + corner_at(b), nodes);
          const wide apart = wide_add(IN(u, wide)[3 * other + j], -IN(u, wide)[3 * n + j]);
          EACH_AXIS(i) sum[i] = wide_fma(IN(ke, wide)[(3 * a + i) * 24 + 3 * b + j], apart, sum[i]);
        }
      const wide modulus = IN(moduli, wide)[index_of(cube, cubes)];
      EACH_AXIS(i) total[i] = wide_fma(modulus, sum[i], total[i]);
    }
    EACH_AXIS(i) START(forces, wide)[3 * n + i] = total[i];
  }
}

// Also leaves the partial sums of f . u.
KERNEL subtract_loads(INPUT(unknowns), INPUT(loads), INPUT(u), OUTPUT(forces), OUTPUT(work),
                      index count) {
  __local wide sums[LANES];
  wide sum = 0;
  EACH(k, count) {
    const index i = IN(unknowns, long)[k];
    START(forces, wide)[i] = wide_add(START(forces, wide)[i], -IN(loads, wide)[k]);
    sum = wide_fma(IN(loads, wide)[k], IN(u, wide)[i], sum);
  }
  sums[local_id()] = sum;
  local_barrier();
  if (local_id() > 0) return;
  for (int lane = 1; lane < LANES; lane++) sum = wide_add(sum, sums[lane]);
  START(work, wide)[group_id()] = sum;
}

// The same for loads on every node, which are negated already.
KERNEL add_dense_loads(UNALIASED_INPUT(loads), OUTPUT(forces), index count) {
  EACH(i, count) START(forces, wide)[i] = wide_add(START(forces, wide)[i], IN(loads, wide)[i]);
}

// b = -forces. Leaves the partial sums of b . b and b . u.
KERNEL store_residual(UNALIASED_INPUT(forces), UNALIASED_INPUT(u), UNALIASED_INPUT(weights),
                      OUTPUT(b), OUTPUT(partials), index pitch) {
  SUM_SCRATCH;
  pack square = 0, work = 0;
  EACH(n, pitch / VECTOR) EACH_AXIS(c) {
      PackParts force, moved;
      UP_TO(k, VECTOR) {
        force.part[k] = narrowed(IN(forces, wide)[3 * (n * VECTOR + k) + c]);
        moved.part[k] = narrowed(IN(u, wide)[3 * (n * VECTOR + k) + c]);
      }
      const index i = c * pitch + n * VECTOR;
      const pack weight = PACK_AT(weights, i), residual = weight != 0 ? -force.whole : 0;
      PUT_PACK(b, i, residual);
      square = fma(residual, residual, square);
      work = fma(residual, moved.whole, work);
    }
  float sums[2] = {pack_sum(square), pack_sum(work)};
  store_partials(sums, 2, START(partials, float), scratch);
}
