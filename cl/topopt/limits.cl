// The stress and the displacement of each cube, their p-norms, and the derivatives of those.
//
// Both are the length of a vector that is linear in the cube's corners: the deviatoric strain at
// its centre, or the displacement there. A cube's value is that times sqrt(density), so that
// nothing limits a void (Bruggi's qp-relaxation).

#define STRESS 0
#define NEGLIGIBLE_SHARE 1e-12f

// Returns the squared length. A displacement takes only the first column.
INLINE float read_vector(const __global wide* u, int3 at, int3 cubes, int kind, float v[3][3]) {
  const __global wide* const origin = u + 3 * index_of(at, cubes + 1);
  float slopes[3][3] = {{0}}, mean[3] = {0, 0, 0}, square = 0;
  UP_TO(k, 8) EACH_AXIS(c) {
    const float apart =
        narrowed(wide_add(origin[3 * index_of(corner_at(k), cubes + 1) + c], -origin[c]));
    mean[c] += apart / 8;
    EACH_AXIS(axis) slopes[c][axis] += k & MODE(axis) ? apart / 4 : -apart / 4;
  }
  const float pressure = (slopes[0][0] + slopes[1][1] + slopes[2][2]) / 3;
  EACH_AXIS(i) EACH_AXIS(j) {
    const float strain = (slopes[i][j] + slopes[j][i]) / 2 - (i == j ? pressure : 0);
    v[i][j] = kind == STRESS ? strain : j == 0 ? mean[i] + narrowed(origin[i]) : 0;
    square = fma(v[i][j], v[i][j], square);
  }
  return square;
}

// `factors` multiplies each cube's value. Leaves the partial maxima.
KERNEL measure_cubes(UNALIASED_INPUT(u), UNALIASED_INPUT(density), UNALIASED_INPUT(factors),
                     OUTPUT(values), OUTPUT(partials), SIZE(cubes), int kind, float scale) {
  __local float scratch[LANES];
  const int3 cubes = SIZE_OF(cubes);
  float largest = 0, v[3][3];
  EACH(e, count_of(cubes)) {
    const float rho = IN(density, float)[e], factor = IN(factors, float)[e];
    const float square =
        rho > 0 ? read_vector(IN(u, wide), coordinates_of(e, cubes), cubes, kind, v) : 0;
    START(values, float)[e] = scale * factor * sqrt(rho * square);
    largest = fmax(largest, START(values, float)[e]);
  }
  store_largest(largest, START(partials, float), scratch);
}

// Replaces each value by (value / peak)^power, and leaves the partial sums.
KERNEL raise_values(UNALIASED_INPUT(regions), OUTPUT(values), OUTPUT(partials), index count,
                    float peak, float power) {
  SUM_SCRATCH;
  float sum = 0;
  EACH(e, count) {
    const float ratio = START(values, float)[e] / peak;
    const float share = ratio > 0 ? exp2(power * log2(ratio)) : 0;
    START(values, float)[e] = share > NEGLIGIBLE_SHARE ? share : 0;
    sum += IN(regions, uchar)[e] == VOID ? 0 : share;
  }
  store_partials(&sum, 1, START(partials, float), scratch);
}

// The p-norm's logarithm changes by the sum of each cube's share times the change of its value's
// logarithm. This gives minus its derivative for u, times `scale`.
KERNEL adjoint_loads(UNALIASED_INPUT(u), UNALIASED_INPUT(shares), OUTPUT(loads), SIZE(cubes),
                     int kind, float scale) {
  const int3 cubes = SIZE_OF(cubes);
  EACH(n, count_of(cubes + 1)) {
    const int3 at = coordinates_of(n, cubes + 1);
    float force[3] = {0, 0, 0}, v[3][3];
    NO_UNROLL
    for (int k = 0; k < 8; k++) {
      const int3 cube = at - corner_at(k);
      const float share = is_within(cube, cubes) ? IN(shares, float)[index_of(cube, cubes)] : 0;
      if (share == 0) continue;
      const float factor = scale * share / read_vector(IN(u, wide), cube, cubes, kind, v);
      EACH_AXIS(c) EACH_AXIS(j) {
        const float slope = kind != STRESS ? 0.125f : k & MODE(j) ? 0.25f : -0.25f;
        force[c] = fma(factor * slope, v[c][j], force[c]);
      }
    }
    EACH_AXIS(c) START(loads, wide)[3 * n + c] = wide_of(-force[c], 0);
  }
}

// Adds its derivative for the densities: through sqrt(density), and through the stiffness.
KERNEL add_limit_gradient(UNALIASED_INPUT(u), UNALIASED_INPUT(adjoint), UNALIASED_INPUT(density),
                          UNALIASED_INPUT(shares), OUTPUT(gradient), SIZE(cubes), float lambda,
                          float mu, float penalty, float of_shares, float of_work) {
  EACH_PACK_OF_CUBES(item) {
    const int3 at = coordinates_of(item, packs) * (int3)(1, 1, VECTOR);
    const index e = index_of(at, cubes);
    pack own[3][8], other[3][8];
    read_corners(IN(u, wide), at, cubes, own);
    read_corners(IN(adjoint, wide), at, cubes, other);
    const pack rho = PACK_AT(density, e), share = PACK_AT(shares, e);
    const pack work = cube_work((Material){lambda, mu}, other, own);
    const pack direct = share > 0 ? of_shares * share / (2 * rho) : 0;
    add_live(START(gradient, float) + e, direct - of_work * stiffness_slope(rho, penalty) * work,
             cubes.z - at.z);
  }
}

// A step of Svanberg's method of moving asymptotes, for the volume and up to two limits at the
// multipliers `first` and `second`. A variable's asymptotes lie `reach` away on each side, times
// its entry in `move_limits`. Leaves the partial sums of each limit's predicted change.
#define TOWARDS_ASYMPTOTE 0.9f
#define CURVATURE 1e-3f

INLINE float2 numerators(float gradient) {
  return fmax((float2)(gradient, -gradient), 0.0f) + CURVATURE * fabs(gradient);
}

KERNEL move_asymptotes(UNALIASED_INPUT(design), UNALIASED_INPUT(volume_gradient),
                       INPUT(first_gradient), INPUT(second_gradient), UNALIASED_INPUT(regions),
                       UNALIASED_INPUT(move_limits), OUTPUT(next), OUTPUT(partials), index count,
                       float reach, float move, float first, float second) {
  SUM_SCRATCH;
  float changes[2] = {0, 0};
  EACH(e, count) {
    const float x = IN(design, float)[e], share = fabs(IN(move_limits, float)[e]);
    const float apart = share != 0 ? reach * share : reach;
    const float2 one = numerators(IN(first_gradient, float)[e]);
    const float2 other = numerators(IN(second_gradient, float)[e]);
    const float2 roots =
        sqrt(numerators(IN(volume_gradient, float)[e]) + first * one + second * other);
    const float limit = fmin(move, TOWARDS_ASYMPTOTE * apart);
    const bool is_free = IN(regions, uchar)[e] == DESIGNED && roots.x + roots.y > 0;
    const float wanted = is_free ? apart * (roots.y - roots.x) / (roots.y + roots.x) : 0;
    const float step = clamp(wanted, fmax(-limit, -x), fmin(limit, 1 - x));
    const float2 growth = apart * step / (float2)(apart - step, -apart - step);
    START(next, float)[e] = clamp(x + step, 0.0f, 1.0f);
    changes[0] += dot(one, growth);
    changes[1] += dot(other, growth);
  }
  store_partials(changes, 2, START(partials, float), scratch);
}
