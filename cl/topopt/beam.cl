// A slender grid as a beam, whose cross-sections each have four corners and are bilinear between.
//
// Unknown 12 s + 3 k + c of the beam is component c of corner k of section s. The nodes are taken
// with the long axis first, and `strides` has their distances in a vector. They are those from
// `start` on, of a grid that has `whole`.

INLINE float corner_share(int k, int3 at, int3 nodes) {
  const float y = (float)at.y / (nodes.y - 1), z = (float)at.z / (nodes.z - 1);
  return (k / 2 ? y : 1 - y) * (k % 2 ? z : 1 - z);
}

INLINE index place_of(int3 at, int3 strides) {
  return (index)at.x * strides.x + (index)at.y * strides.y + (index)at.z * strides.z;
}

// The forces nearly cancel across a section, so their sums are wide.
KERNEL restrict_to_beam(UNALIASED_INPUT(residual), OUTPUT(forces), SIZE(nodes), SIZE(strides),
                        SIZE(start), SIZE(whole), index pitch) {
  const int3 nodes = SIZE_OF(nodes), strides = SIZE_OF(strides), start = SIZE_OF(start);
  EACH(item, 12 * (index)nodes.x) {
    wide sum = 0;
    for (int n = 0; n < nodes.y * nodes.z; n++) {
      const int3 at = (int3)(item / 12, n / nodes.z, n % nodes.z);
      const float force = IN(residual, float)[item % 3 * pitch + place_of(at, strides)];
      sum = wide_fma(wide_of(corner_share(item / 3 % 4, start + at, SIZE_OF(whole)), 0),
                     wide_of(force, 0), sum);
    }
    START(forces, wide)[item] = sum;
  }
}

// Adds the beam's displacement to the free unknowns of x.
KERNEL prolong_beam(UNALIASED_INPUT(beam), UNALIASED_INPUT(weights), OUTPUT(x), SIZE(nodes),
                    SIZE(strides), SIZE(start), SIZE(whole), index pitch) {
  const int3 nodes = SIZE_OF(nodes), strides = SIZE_OF(strides), start = SIZE_OF(start);
  EACH(n, count_of(nodes)) {
    const int3 at = coordinates_of(n, nodes);
    const __global wide* const corners = IN(beam, wide) + 12 * (index)at.x;
    EACH_AXIS(c) {
      const index i = c * pitch + place_of(at, strides);
      wide sum = wide_add(wide_of(START(x, float)[i], 0), corners[c]);
      for (int k = 1; k < 4; k++) {
        const wide apart = wide_add(corners[3 * k + c], -corners[c]);
        sum = wide_fma(wide_of(corner_share(k, start + at, SIZE_OF(whole)), 0), apart, sum);
      }
      if (IN(weights, float)[i] != 0) START(x, float)[i] = narrowed(sum);
    }
  }
}
