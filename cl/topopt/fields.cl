// The design's fields, which have a float for each cube, and `regions`, which has a byte.
//
// They have room around them, so a pack that hangs over an end can be read.

#define DESIGNED 0
#define SOLID 1
#define VOID 2     // or another rank's, which then counts it and moves it
#define PROPPED 3  // solid, and held by the printer's own props

#define EACH_PACK_OF_CUBES(item)                                   \
  const int3 cubes = SIZE_OF(cubes);                               \
  const int3 packs = (int3)(cubes.xy, (cubes.z - 1) / VECTOR + 1); \
  EACH(item, count_of(packs))

// The displacements of VECTOR consecutive cubes. They are made relative while wide.
INLINE void read_corners(const __global wide* u, int3 at, int3 cubes, pack corners[3][8]) {
  const __global wide* const origin = u + 3 * index_of(at, cubes + 1);
  EACH_AXIS(c) UP_TO(k, 8) {
    const __global wide* const corner = origin + 3 * index_of(corner_at(k), cubes + 1);
    PackParts apart;
    UP_TO(j, VECTOR) apart.part[j] = narrowed(wide_add(corner[3 * j + c], -origin[3 * j + c]));
    corners[c][k] = apart.whole;
  }
}

// The derivative of SIMP's power.
INLINE pack stiffness_slope(pack rho, float penalty) {
  return penalty == 3 ? 3 * rho * rho : penalty * pow(rho, (pack)(penalty - 1));
}

// Only the live lanes are read, since other work-items are writing the rest.
INLINE void add_live(__global float* p, pack value, int live) {
  const PackParts parts = {value};
  for (int k = 0; k < min(live, VECTOR); k++) p[k] += parts.part[k];
}

// `partials` gets each work-group's maximum.
INLINE void store_largest(float largest, __global float* partials, __local float* scratch) {
  scratch[local_id()] = largest;
  local_barrier();
  if (local_id() > 0) return;
  for (int lane = 1; lane < LANES; lane++) largest = fmax(largest, scratch[lane]);
  partials[group_id()] = largest;
}
