// The first coarse level's Galerkin matrix, applied from the moduli of the finest cubes.
//
// A coarse cube has up to eight of those, its octants. Along an axis where it has only one, the
// upper octants have no modulus. In this form the level takes a sixteenth of a stencil's bytes.

// From the modes about one point to those about another, so far along an axis.
INLINE void shift_modes(pack u[3][8], int axis, pack distance) {
  EACH_AXIS(c) UP_TO(m, 8) {
    if (m && !(m & MODE(axis))) u[c][m] = fma(distance, u[c][m | MODE(axis)], u[c][m]);
  }
}

// The same for the forces on them, whose work stays as it is.
INLINE void shift_forces(pack f[3][8], int axis, pack distance) {
  EACH_AXIS(c) UP_TO(m, 8) {
    if (m && !(m & MODE(axis)))
      f[c][m | MODE(axis)] = fma(-distance, f[c][m], f[c][m | MODE(axis)]);
  }
}

INLINE void shrink(pack modes[3][8], const pack* is_split) {
  UP_TO(m, 8) {
    pack factor = 1;
    EACH_AXIS(axis) if (m & MODE(axis)) factor *= 1 - is_split[axis] / 2;
    EACH_AXIS(c) modes[c][m] *= factor;
  }
}

#if IS_INTEL_GPU  // which would spill registers
#define EACH_OCTANT(k) \
  NO_UNROLL            \
  for (int k = 0; k < 8; k++)
#else
#define EACH_OCTANT(k) UP_TO(k, 8)
#endif

// The octants are visited in Gray's order, so that each is one shift from the last.
INLINE void octant_forces(Material material, const pack* moduli, pack u[3][8], pack f[3][8]) {
  pack is_split[3];
  EACH_AXIS(axis) is_split[axis] = moduli[MODE(axis)] != 0 ? (pack)1 : 0;
  shrink(u, is_split);
  EACH_AXIS(axis) shift_modes(u, axis, -is_split[axis]);
  EACH_AXIS(c) UP_TO(m, 8) f[c][m] = -0.0f;  // to which a compiler knows that it need not add
  EACH_OCTANT(k) {
    const int octant = k ^ k / 2, moved = k & -k;
    EACH_AXIS(axis) {
      if (moved != MODE(axis)) continue;
      const pack distance = (octant & moved ? 2 : -2) * is_split[axis];
      shift_modes(u, axis, distance);
      shift_forces(f, axis, distance);
    }
    pack modulus = moduli[0], own[3][8];
    UP_TO(m, 8) modulus = m == octant ? moduli[m] : modulus;
    modal_forces(material, modulus, u, own);
    EACH_AXIS(c) UP_TO(m, 7) f[c][m + 1] += own[c][m + 1];
  }
  EACH_AXIS(axis) shift_forces(f, axis, axis ? is_split[axis] : -is_split[axis]);
  shrink(f, is_split);
}
