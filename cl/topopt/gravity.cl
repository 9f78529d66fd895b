// Self-weight. `gravity` is the force on a solid cube.
//
// A cube's stiffness falls faster than its density, so faint material would sag without bound.
// Below FAINT its mass therefore falls faster still (Bruyneel and Duysinx).

#define FAINT 0.25f

INLINE float mass_of(float rho) {
  const float t = fmin(rho / FAINT, 1.0f);
  return rho * t * t * t * (4 - 3 * t);
}

INLINE float mass_slope(float rho) {
  const float t = fmin(rho / FAINT, 1.0f);
  return t * t * t * (16 - 15 * t);
}

#define GRAVITY float gravity_x, float gravity_y, float gravity_z

KERNEL weigh_cubes(UNALIASED_INPUT(density), OUTPUT(masses), index count, int is_wide) {
  EACH(e, count) {
    const float rho = is_wide ? narrowed(IN(density, wide)[e]) : IN(density, float)[e];
    START(masses, float)[e] = mass_of(rho);
  }
}

// Minus the loads, as `subtract_loads` would leave them in zeros.
KERNEL spread_weight(UNALIASED_INPUT(masses), OUTPUT(loads), SIZE(cubes), GRAVITY) {
  const int3 cubes = SIZE_OF(cubes);
  const float gravity[3] = {gravity_x, gravity_y, gravity_z};
  EACH(n, count_of(cubes + 1)) {
    const int3 at = coordinates_of(n, cubes + 1);
    float mass = 0;
    UP_TO(k, 8) {
      const int3 cube = at - corner_at(k);
      if (is_within(cube, cubes)) mass += IN(masses, float)[index_of(cube, cubes)];
    }
    EACH_AXIS(c) START(loads, wide)[3 * n + c] = wide_of(-mass / 8 * gravity[c], 0);
  }
}

// Adds `factor` times the derivative of the weight's work on u, or with `only_gains` what of that
// is above zero.
KERNEL add_weight_gradient(UNALIASED_INPUT(u), UNALIASED_INPUT(density), OUTPUT(gradient),
                           SIZE(cubes), GRAVITY, int only_gains, float factor) {
  const int3 cubes = SIZE_OF(cubes);
  const float gravity[3] = {gravity_x, gravity_y, gravity_z};
  EACH(e, count_of(cubes)) {
    const int3 at = coordinates_of(e, cubes);
    float work = 0;
    UP_TO(k, 8) EACH_AXIS(c) {
      work += gravity[c] * narrowed(IN(u, wide)[3 * index_of(at + corner_at(k), cubes + 1) + c]);
    }
    const float slope = factor * mass_slope(IN(density, float)[e]) * work / 8;
    START(gradient, float)[e] += only_gains ? fmax(slope, 0.0f) : slope;
  }
}
