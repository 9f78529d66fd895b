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

// The octants are visited in Gray's order, so that each is one shift from the last.
INLINE void octant_forces(Material material, const pack* moduli, pack u[3][8], pack f[3][8]) {
  pack is_split[3];
  EACH_AXIS(axis) is_split[axis] = moduli[MODE(axis)] != 0 ? (pack)1 : 0;
  shrink(u, is_split);
  EACH_AXIS(axis) shift_modes(u, axis, -is_split[axis]);
  modal_forces(material, moduli[0], u, f);
  UP_TO(k, 7) {
    const int octant = (k + 1) ^ (k + 1) / 2, axis = k % 2 == 0 ? 2 : k == 3 ? 0 : 1;
    const pack distance = (octant & MODE(axis) ? 2 : -2) * is_split[axis];
    pack own[3][8];
    shift_modes(u, axis, distance);
    shift_forces(f, axis, distance);
    modal_forces(material, moduli[octant], u, own);
    EACH_AXIS(c) UP_TO(m, 7) f[c][m + 1] += own[c][m + 1];
  }
  EACH_AXIS(axis) shift_forces(f, axis, axis ? is_split[axis] : -is_split[axis]);
  shrink(f, is_split);
}
