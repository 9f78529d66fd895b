// The filter, the projection, the compliance's sensitivities and the update by optimality criteria.
//
// The filter's `taps` are the offsets within its radius, with their weights.

typedef struct {
  int x, y, z;
  float weight;
} Tap;

INLINE pack regions_at(const __global uchar* regions) {
  return CONVERT_PACK(float, LOAD_PACK(regions));
}

INLINE void store_live(__global float* p, pack value, int live) {
  const PackParts parts = {value};
  if (live >= VECTOR) {
    STORE_PACK(value, p);
  } else {
    for (int k = 0; k < live; k++) p[k] = parts.part[k];
  }
}

// The weighted sum of the neighbours that exist, and the sum of their weights.
INLINE pack convolve(const __global float* field, const __global Tap* taps, int count, int3 at,
                     int3 cubes, pack* weights) {
  pack sum = 0, total = 0;
  for (int k = 0; k < count; k++) {
    const Tap tap = taps[k];
    const int3 other = at + (int3)(tap.x, tap.y, tap.z);
    if (!is_within((int3)(other.xy, 0), cubes)) continue;
    const pack lanes = lane_numbers();
    const pack weight = lanes >= -other.z && lanes < cubes.z - other.z ? (pack)tap.weight : 0;
    sum = fma(weight, LOAD_PACK(field + index_of(other, cubes)), sum);
    total += weight;
  }
  *weights = total;
  return sum;
}

// The projection is a tanh about a half, scaled to keep 0 and 1. Leaves the partial sums of the
// volume. With `skips_void`, a mean is over the design space alone, and `totals` has its weights.
KERNEL filter_design(UNALIASED_INPUT(design), UNALIASED_INPUT(taps), UNALIASED_INPUT(regions),
                     UNALIASED_INPUT(totals), OUTPUT(density), OUTPUT(slopes), OUTPUT(partials),
                     SIZE(cubes), int count, int skips_void, float beta) {
  SUM_SCRATCH;
  const float height = beta > 0 ? 0.5f / tanh(beta / 2) : 0;
  pack volume = 0;
  EACH_PACK_OF_CUBES(item) {
    const int3 at = coordinates_of(item, packs) * (int3)(1, 1, VECTOR);
    const index e = index_of(at, cubes);
    pack weights, slope = 1;
    pack rho = convolve(IN(design, float), IN(taps, Tap), count, at, cubes, &weights);
    if (skips_void) weights = PACK_AT(totals, e);
    rho /= weights;
    if (beta > 0) {
      // With d = exp(-2 |t|), tanh |t| is (1 - d) / (1 + d), and its slope 4 d / (1 + d)^2. The
      // floor on d keeps the ratio of two sensitivities defined.
      const pack t = beta * (rho - 0.5f), d = exp(fmax(-2 * fabs(t), -40.0f));
      rho = fma(copysign((1 - d) / (1 + d), t), (pack)height, (pack)0.5f);
      slope = height * beta * 4 * d / ((1 + d) * (1 + d));
    }
    const pack region = regions_at(IN(regions, uchar) + e);
    rho = region == DESIGNED ? clamp(rho, 0.0f, 1.0f) : region == VOID ? (pack)0 : 1;
    store_live(START(density, float) + e, rho, cubes.z - at.z);
    store_live(START(slopes, float) + e, region == DESIGNED ? slope / weights : 0, cubes.z - at.z);
    volume += only_live(rho, cubes.z - at.z);
  }
  float sum = pack_sum(volume);
  store_partials(&sum, 1, START(partials, float), scratch);
}

// The filter's transpose, for a field that holds its division by the weights already.
KERNEL filter_transpose(UNALIASED_INPUT(field), UNALIASED_INPUT(taps), OUTPUT(result), SIZE(cubes),
                        int count) {
  EACH_PACK_OF_CUBES(item) {
    const int3 at = coordinates_of(item, packs) * (int3)(1, 1, VECTOR);
    pack weights;
    const pack sum = convolve(IN(field, float), IN(taps, Tap), count, at, cubes, &weights);
    store_live(START(result, float) + index_of(at, cubes), sum, cubes.z - at.z);
  }
}

KERNEL multiply_fields(UNALIASED_INPUT(factors), OUTPUT(field), index count) {
  EACH(item, (count - 1) / VECTOR + 1)
    PUT_PACK(field, item * VECTOR, PACK_AT(field, item * VECTOR) * PACK_AT(factors, item * VECTOR));
}

// Adds one load case's share of minus the compliance's derivative for the densities.
KERNEL add_sensitivities(UNALIASED_INPUT(u), UNALIASED_INPUT(density), OUTPUT(gradient),
                         SIZE(cubes), float lambda, float mu, float penalty, float factor) {
  EACH_PACK_OF_CUBES(item) {
    const int3 at = coordinates_of(item, packs) * (int3)(1, 1, VECTOR);
    const index e = index_of(at, cubes);
    pack corners[3][8];
    read_corners(IN(u, wide), at, cubes, corners);
    const pack energy = fmax(cube_work((Material){lambda, mu}, corners, corners), 0.0f);
    const pack rate = stiffness_slope(PACK_AT(density, e), penalty);
    add_live(START(gradient, float) + e, factor * rate * energy, cubes.z - at.z);
  }
}

// next = design * sqrt(sensitivity / volume gradient) * factor, within the variable's move limit.
// `move_limits` has its share of `move`, with the sign of the variable's last move, or 0 before its
// first.
//
// Self-weight has `burdens`, by which material raises the compliance, and they join the volume's
// gradient. The best design may then want less volume, so a large factor also lifts the
// sensitivities.
#define LIFT 1e-4f

KERNEL move_design(UNALIASED_INPUT(design), INPUT(sensitivities), INPUT(burdens),
                   UNALIASED_INPUT(volume_gradient), UNALIASED_INPUT(regions),
                   UNALIASED_INPUT(move_limits), OUTPUT(next), index count, int has_burdens,
                   float move, float factor) {
  EACH(item, (count - 1) / VECTOR + 1) {
    const index e = item * VECTOR;
    const pack x = PACK_AT(design, e), gradient = PACK_AT(volume_gradient, e),
               limit_share = PACK_AT(move_limits, e);
    const pack limit = limit_share != 0 ? move * fabs(limit_share) : move;
    const pack gain = PACK_AT(sensitivities, e);
    const pack wanted = has_burdens ? x * sqrt(gain + LIFT * factor * factor * gradient) *
                                          rsqrt(gradient / factor / factor + PACK_AT(burdens, e))
                                    : x * sqrt(gain) * (factor * rsqrt(gradient));
    const pack moved = clamp(wanted, fmax(x - limit, 0.0f), fmin(x + limit, 1.0f));
    PUT_PACK(next, e, regions_at(IN(regions, uchar) + e) == DESIGNED && gradient > 0 ? moved : x);
  }
}

// A variable that turns back gets a shorter move, and one that keeps its direction a longer one.
KERNEL adapt_move_limits(UNALIASED_INPUT(design), UNALIASED_INPUT(next), OUTPUT(move_limits),
                         index count, float shrink, float grow, float least) {
  EACH(item, (count - 1) / VECTOR + 1) {
    const index e = item * VECTOR;
    const pack step = PACK_AT(next, e) - PACK_AT(design, e), limit_share = PACK_AT(move_limits, e);
    const pack size =
        limit_share == 0 ? 1 : fabs(limit_share) * (step * limit_share < 0 ? (pack)shrink : grow);
    PUT_PACK(move_limits, e, step != 0 ? copysign(clamp(size, least, 1.0f), step) : limit_share);
  }
}

// Leaves the partial maxima.
KERNEL largest_change(UNALIASED_INPUT(before), UNALIASED_INPUT(after), OUTPUT(partials),
                      index count) {
  __local float changes[LANES];
  PackParts change = {0};
  EACH(item, (count - 1) / VECTOR + 1) {
    const pack moved = PACK_AT(after, item * VECTOR) - PACK_AT(before, item * VECTOR);
    change.whole = fmax(change.whole, fabs(moved));
  }
  float largest = 0;
  UP_TO(k, VECTOR) largest = fmax(largest, change.part[k]);
  store_largest(largest, START(partials, float), changes);
}
