// The forces of an isoparametric cell, from its nodes' places and displacements.
//
// A field on a cell is a polynomial in its reference coordinates, whose coefficients are its modes.
// They are made from each node's difference to the first, so a translation costs no digits.
// A pack holds one cell in each lane.
//
// Constant: NODES, which is 4, 8 or 10. Tetrahedra have VTK's order, and node 4x + 2y + z of a
// hexahedron is at (x, y, z). UNROLLED says whether the loop over the Gauss points is.

#define MODES NODES  // mode 0, the constant, is never used
#define LITERAL_float(number) number##f
#define LITERAL_double(number) number
#define PRECISE PASTE(LITERAL_, REAL)

#if UNROLLED
#define EACH_POINT(point) UP_TO(point, POINTS)
#else
#define EACH_POINT(point) \
  NO_UNROLL               \
  for (int point = 0; point < POINTS; point++)
#endif

#if NODES == 8
// Mode 4x + 2y + z is that product of coordinates from -1 to 1, times 8.
#define POINTS 8
#define TERMS 4
#define WEIGHT ((real)1 / 512)

// Term t of the slope along an axis is a mode times a factor, which is 1 for the first.
INLINE int mode_of(int axis, int t) {
  return MODE(axis) | (t & 1 ? MODE((axis + 1) % 3) : 0) | (t & 2 ? MODE((axis + 2) % 3) : 0);
}

INLINE real factor_of(int point, int axis, int t) {
  const real root = PRECISE(0.57735026918962576451);
  const real one = point & MODE((axis + 1) % 3) ? root : -root;
  const real other = point & MODE((axis + 2) % 3) ? root : -root;
  return t == 1 ? one : t == 2 ? other : one * other;
}

INLINE void to_modes(pack* v) {
  v[0] = 0;
  EACH_AXIS(axis) UP_TO(k, 8) {
    if (k & MODE(axis)) continue;
    const pack low = v[k], high = v[k | MODE(axis)];
    v[k] = high + low;
    v[k | MODE(axis)] = high - low;
  }
}

// The transpose, from the forces on the modes to those on the nodes.
INLINE void to_nodes(pack* f) {
  f[0] = 0;
  EACH_AXIS(axis) UP_TO(k, 8) {
    if (k & MODE(axis)) continue;
    const pack even = f[k], odd = f[k | MODE(axis)];
    f[k] = even - odd;
    f[k | MODE(axis)] = even + odd;
  }
}
#else
// Modes 1 to 3 are the slopes at the first node. A quadratic cell's others are its second
// derivatives, each in the place of an edge's node.
#define POINTS (NODES == 4 ? 1 : 4)
#define TERMS POINTS
#define WEIGHT ((real)1 / (6 * POINTS))

// The node on the edge between the corners of two axes, or from one's to the first node.
INLINE int edge_of(int i, int j) { return i == j ? (i ? 5 + i : 4) : i + j == 1 ? 5 : 6 + i + j; }
INLINE int mode_of(int axis, int t) { return t ? edge_of(axis, t - 1) : axis + 1; }

INLINE real factor_of(int point, int axis, int t) {
  return point == t ? PRECISE(0.58541019662496845446) : PRECISE(0.13819660112501051518);
}

INLINE void to_modes(pack* v) {
#if NODES == 10
  EACH_AXIS(i) {
    const int j = (i + 1) % 3;
    v[edge_of(i, j)] = 4 * (v[edge_of(i, j)] - v[edge_of(i, i)] - v[edge_of(j, j)]);
  }
  EACH_AXIS(i) {
    const pack corner = v[i + 1], middle = v[edge_of(i, i)];
    v[i + 1] = fma((pack)4, middle, -corner);
    v[edge_of(i, i)] = 4 * fma((pack)-2, middle, corner);
  }
#endif
}

INLINE void to_nodes(pack* f) {
#if NODES == 10
  EACH_AXIS(i) {
    const pack slope = f[i + 1], bend = f[edge_of(i, i)];
    const pack twists = f[edge_of(i, (i + 1) % 3)] + f[edge_of(i, (i + 2) % 3)];
    f[i + 1] = fma((pack)4, bend, -slope);
    f[edge_of(i, i)] = 4 * (fma((pack)-2, bend, slope) - twists);
  }
  EACH_AXIS(i) f[edge_of(i, (i + 1) % 3)] *= 4;
#endif
  f[0] = -f[1];
  UP_TO(a, NODES - 2) f[0] -= f[a + 2];
}
#endif

INLINE void slopes_at(int point, const pack* mode, pack* slope) {
  EACH_AXIS(axis) {
    slope[axis] = mode[mode_of(axis, 0)];
    UP_TO(t, TERMS - 1) {
      slope[axis] =
          fma((pack)factor_of(point, axis, t + 1), mode[mode_of(axis, t + 1)], slope[axis]);
    }
  }
}

INLINE pack inner(const pack* a, const pack* b) {
  return fma(a[2], b[2], fma(a[1], b[1], a[0] * b[0]));
}

// Returns the Jacobian's determinant. Row c of its cofactors, over that, turns slopes into the
// derivative along c.
INLINE pack cofactors_at(int point, pack places[3][MODES], pack cofactors[3][3]) {
  pack jacobian[3][3];
  EACH_AXIS(c) slopes_at(point, places[c], jacobian[c]);
  EACH_AXIS(c) EACH_AXIS(k) {
    const int d = (c + 1) % 3, e = (c + 2) % 3, l = (k + 1) % 3, m = (k + 2) % 3;
    cofactors[c][k] = fma(jacobian[d][l], jacobian[e][m], -jacobian[d][m] * jacobian[e][l]);
  }
  return inner(jacobian[0], cofactors[0]);
}

// `places` and `u` are modes, and `f` is for the nodes.
INLINE void cell_forces(Material material, pack scale, pack places[3][MODES], pack u[3][MODES],
                        pack f[3][NODES]) {
  EACH_AXIS(i) UP_TO(m, MODES) f[i][m] = 0;
  EACH_POINT(point) {
    pack cofactors[3][3], gradient[3][3], slopes[3];
    const pack share = scale * WEIGHT / cofactors_at(point, places, cofactors);
    EACH_AXIS(i) {
      slopes_at(point, u[i], slopes);
      EACH_AXIS(c) gradient[i][c] = inner(slopes, cofactors[c]);
    }
    const pack mu = share * material.mu;
    const pack pressure =
        share * material.lambda * (gradient[0][0] + gradient[1][1] + gradient[2][2]);
    EACH_AXIS(i) {
      pack stress[3];
      EACH_AXIS(c) {
        stress[c] = c == i ? fma(mu + mu, gradient[i][i], pressure)
                           : mu * (gradient[min(i, c)][max(i, c)] + gradient[max(i, c)][min(i, c)]);
      }
      EACH_AXIS(axis) {
        const pack column[3] = {cofactors[0][axis], cofactors[1][axis], cofactors[2][axis]};
        const pack force = inner(stress, column);
        f[i][mode_of(axis, 0)] += force;
        UP_TO(t, TERMS - 1) {
          const int m = mode_of(axis, t + 1);
          f[i][m] = fma((pack)factor_of(point, axis, t + 1), force, f[i][m]);
        }
      }
    }
  }
  EACH_AXIS(i) to_nodes(f[i]);
}

// The three diagonal entries of the function that has these modes.
INLINE void cell_diagonal(Material material, pack scale, pack places[3][MODES], const pack* modes,
                          pack* diagonal) {
  EACH_AXIS(c) diagonal[c] = 0;
  NO_UNROLL
  for (int point = 0; point < POINTS; point++) {
    pack cofactors[3][3], slopes[3], gradient[3];
    const pack share = scale * WEIGHT / cofactors_at(point, places, cofactors);
    slopes_at(point, modes, slopes);
    EACH_AXIS(c) gradient[c] = inner(slopes, cofactors[c]);
    const pack shear = material.mu * inner(gradient, gradient);
    EACH_AXIS(c) {
      const pack stretch = (material.lambda + material.mu) * gradient[c];
      diagonal[c] = fma(share, fma(stretch, gradient[c], shear), diagonal[c]);
    }
  }
}
