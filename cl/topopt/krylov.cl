// The vector operations of flexible conjugate gradients, on the finest level and within a K-cycle.
//
// A right side comes with the smoother's first guess for it, from zero.

KERNEL first_guess(UNALIASED_INPUT(b), UNALIASED_INPUT(weights), OUTPUT(guess), index pitch,
                   float omega) {
  EACH(n, 3 * pitch / VECTOR) {
    PUT_PACK(guess, n * VECTOR, omega * PACK_AT(weights, n * VECTOR) * PACK_AT(b, n * VECTOR));
  }
}

KERNEL dot_products(INPUT(a), INPUT(b), INPUT(c), INPUT(d), OUTPUT(partials), index pitch,
                    index first, index last, int count) {
  SUM_SCRATCH;
  pack ab = 0, ac = 0, ad = 0;
  EACH(n, (last - first - 1) / VECTOR + 1) EACH_AXIS(axis) {
      const index i = axis * pitch + first + n * VECTOR;
      const pack left = only_live(PACK_AT(a, i), last - first - n * VECTOR);
      ab = fma(left, PACK_AT(b, i), ab);
      if (count > 1) ac = fma(left, PACK_AT(c, i), ac);
      if (count > 2) ad = fma(left, PACK_AT(d, i), ad);
    }
  float sums[3] = {pack_sum(ab), pack_sum(ac), pack_sum(ad)};
  store_partials(sums, 3, START(partials, float), scratch);
}

// Rounding can leave a direction of almost no energy with a negative one. It then gets no step.
INLINE float over_energy(float work, float energy) { return energy > 0 ? work / energy : 0; }

// p = z, less its part along the last p. `last` has p . q, and `next` has z . q.
KERNEL next_direction(INPUT(z), INPUT(last), INPUT(next), OUTPUT(p), index pitch, int groups) {
  SUM_SCRATCH;
  float pq, zq;
  sum_partials(&pq, 1, IN(last, float), groups, scratch);
  sum_partials(&zq, 1, IN(next, float), groups, scratch);
  const pack beta = -over_energy(zq, pq);
  EACH(n, pitch / VECTOR) EACH_AXIS(c) {
      const index i = c * pitch + n * VECTOR;
      PUT_PACK(p, i, fma(beta, PACK_AT(p, i), PACK_AT(z, i)));
    }
}

// The best step along p, whose product is q. `along` has p . q and p . b. On the finest level the
// displacement u takes the step too; it is wide, and has the components of a node together.
KERNEL cg_step(UNALIASED_INPUT(p), UNALIASED_INPUT(q), UNALIASED_INPUT(weights), INPUT(along),
               OUTPUT(b), OUTPUT(guess), OUTPUT(u), OUTPUT(partials), index pitch, int groups,
               float omega, int is_finest) {
  SUM_SCRATCH;
  float sums[2];
  sum_partials(sums, 2, IN(along, float), groups, scratch);
  const float alpha = over_energy(sums[1], sums[0]);
  pack square = 0;
  EACH(n, pitch / VECTOR) {
    pack weight[3], residual[3];
    EACH_AXIS(c) {
      const index i = c * pitch + n * VECTOR;
      weight[c] = PACK_AT(weights, i);
      residual[c] = weight[c] != 0 ? fma((pack)-alpha, PACK_AT(q, i), PACK_AT(b, i)) : 0;
      square = fma(residual[c], residual[c], square);
    }
    if (is_finest) {
      __global wide* const nodes = START(u, wide) + 3 * VECTOR * n;
      wide moved[3 * VECTOR];
      UP_TO(k, 3 * VECTOR) {
        const float direction = IN(p, float)[k % 3 * pitch + n * VECTOR + k / 3];
        moved[k] = wide_fma(wide_of(alpha, 0), wide_of(direction, 0), nodes[k]);
      }
      UP_TO(k, 3 * VECTOR) nodes[k] = moved[k];
    }
    EACH_AXIS(c) {
      PUT_PACK(b, c * pitch + n * VECTOR, residual[c]);
      PUT_PACK(guess, c * pitch + n * VECTOR, omega * weight[c] * residual[c]);
    }
  }
  sums[0] = pack_sum(square);
  if (is_finest) store_partials(sums, 1, START(partials, float), scratch);
}

// With less than this share of its energy left, z is parallel to p within rounding.
#define PARALLEL 1e-5f

// z becomes the best combination of p and z. `along` has p . q and p . b for the b before its step,
// and `next` has z . q, z . b and z . K z.
KERNEL combine(INPUT(p), INPUT(along), INPUT(next), OUTPUT(z), index pitch, int groups) {
  SUM_SCRATCH;
  float first[2], second[3];
  sum_partials(first, 2, IN(along, float), groups, scratch);
  sum_partials(second, 3, IN(next, float), groups, scratch);
  const float overlap = over_energy(second[0], first[0]), energy = second[2] - overlap * second[0];
  const float of_z = energy > PARALLEL * second[2] ? over_energy(second[1], energy) : 0;
  const float of_p = over_energy(first[1], first[0]) - overlap * of_z;
  EACH(n, pitch / VECTOR) EACH_AXIS(c) {
      const index i = c * pitch + n * VECTOR;
      PUT_PACK(z, i, fma((pack)of_p, PACK_AT(p, i), of_z * PACK_AT(z, i)));
    }
}
