// Symmetry, extrusion, and the overhang filter with its transpose.

// Each set of cubes that must be alike gets its mean. `mirrored` and `extruded` mark those axes,
// and `tied` counts the sets along each. A work-item takes a set.
KERNEL tie_cubes(OUTPUT(field), SIZE(cubes), SIZE(tied), SIZE(mirrored), SIZE(extruded)) {
  const int3 cubes = SIZE_OF(cubes), tied = SIZE_OF(tied), mirrored = SIZE_OF(mirrored);
  const int3 members = SIZE_OF(extruded) != 0 ? cubes : mirrored + 1;
  EACH(item, count_of(tied)) {
    const int3 at = coordinates_of(item, tied), step = mirrored != 0 ? cubes - 1 - 2 * at : (int3)1;
#define MEMBER(m) START(field, float)[index_of(at + step * coordinates_of(m, members), cubes)]
    float sum = 0;
    for (int m = 0; m < count_of(members); m++) sum += MEMBER(m);
    for (int m = 0; m < count_of(members); m++) MEMBER(m) = sum / count_of(members);
  }
}

// As in Langelaar's filter, a cube is no denser than its five supports in the layer below. With
// t = density^32 for each, 1 / t_printed = OWN_SHARE / t_wanted + 1 / (the sum of the supports' t).
// That is a smooth minimum of a smooth maximum, and keeps any uniform density as it is.
//
// `size` has the layers first, and `strides` the distances in a field, of which the first is
// negative if printing starts at the far end. A layer's sides mirror it.

#define OWN_SHARE 0.8f
#define NOTHING 1e-20f

INLINE float power_32(float x) {
  UP_TO(k, 5) x *= x;
  return x;
}

INLINE float root_32(float x) { return exp2(log2(x) / 32); }

INLINE index cube_at(int layer, int2 at, int3 size, int3 strides) {
  const index first = (index)(strides.x < 0 ? layer - size.x + 1 : layer) * strides.x;
  return first + (index)at.x * strides.y + (index)at.y * strides.z;
}

INLINE int2 beside(int2 at, int k, int3 size) {
  return clamp(at + (int2)((k == 1) - (k == 2), (k == 3) - (k == 4)), (int2)0, size.yz - 1);
}

// In place, for the layers from 1 upwards. `supports` gets the smooth maximum below each cube, or 0
// if the cube needs none, and `slopes` takes on the derivative for the wanted density.
KERNEL print_layer(UNALIASED_INPUT(regions), OUTPUT(density), OUTPUT(supports), OUTPUT(slopes),
                   SIZE(size), SIZE(strides), int layer) {
  const int3 size = SIZE_OF(size), strides = SIZE_OF(strides);
  EACH(item, size.y * size.z) {
    const int2 at = (int2)(item / size.z, item % size.z);
    const index e = cube_at(layer, at, size, strides);
    const float wanted = START(density, float)[e];
    if (IN(regions, uchar)[e] == PROPPED || wanted < NOTHING) {
      START(supports, float)[e] = 0;
      continue;
    }
    float below[5], most = NOTHING, sum = 0;
    UP_TO(k, 5) {
      below[k] = START(density, float)[cube_at(layer - 1, beside(at, k, size), size, strides)];
      most = fmax(most, below[k]);
    }
    UP_TO(k, 5) sum += power_32(below[k] / most);
    const float support = most * root_32(fmax(sum, 1.0f)), least = fmin(wanted, support);
    const float own = OWN_SHARE * power_32(least / wanted), whole = own + power_32(least / support);
    const float printed = fmin(least / root_32(whole), 1.0f);
    START(density, float)[e] = printed;
    START(supports, float)[e] = support;
    START(slopes, float)[e] *= own / whole * printed / wanted;
  }
}

// For the layers from the last but one downwards: a cube's gradient gains that of those it holds.
KERNEL unprint_layer(UNALIASED_INPUT(density), UNALIASED_INPUT(supports), OUTPUT(gradient),
                     SIZE(size), SIZE(strides), int layer) {
  const int3 size = SIZE_OF(size), strides = SIZE_OF(strides);
  EACH(item, size.y * size.z) {
    const int2 at = (int2)(item / size.z, item % size.z);
    const index e = cube_at(layer, at, size, strides);
    const float own = IN(density, float)[e];
    if (own < NOTHING) continue;
    float sum = 0;
    UP_TO(k, 5) {
      const index above = cube_at(layer + 1, beside(at, k, size), size, strides);
      const float support = IN(supports, float)[above], printed = IN(density, float)[above];
      if (support == 0) continue;
      const float share = power_32(printed / support) * power_32(own / support);
      sum += START(gradient, float)[above] * share * printed / own;
    }
    START(gradient, float)[e] += sum;
  }
}

// The volume's derivative for the printed densities.
KERNEL mark_designed(UNALIASED_INPUT(regions), OUTPUT(gradient), index count) {
  EACH(e, count) START(gradient, float)[e] = IN(regions, uchar)[e] == DESIGNED;
}

// Leaves the partial sums of the volume, in which a solid region counts whole.
KERNEL sum_printed(UNALIASED_INPUT(density), UNALIASED_INPUT(regions), OUTPUT(partials),
                   index count) {
  SUM_SCRATCH;
  float sum = 0;
  EACH(e, count) {
    const int region = IN(regions, uchar)[e];
    sum += region == SOLID ? 1 : region == VOID ? 0 : IN(density, float)[e];
  }
  store_partials(&sum, 1, START(partials, float), scratch);
}
