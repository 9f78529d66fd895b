// The stiffness of a trilinear unit cube, in the basis that its three mirror symmetries give.
//
// A displacement component has eight modes, the signed sums over the corners that belong to
// 1, z, y, yz, x, xz, xy and xyz. Among them the 24 x 24 matrix has 45 entries, so a product takes
// about 150 operations in place of 576. Mode 0, a translation, has no stiffness and is never
// formed: every mode is made from differences of neighbours, and a large rigid motion costs no
// digits.
//
// A pack holds one cube in each lane. Corner 4x + 2y + z is at (x, y, z).

#define MODE(axis) (4 >> (axis))
#define EACH_AXIS(axis) \
  UNROLL                \
  for (int axis = 0; axis < 3; axis++)
#define UP_TO(k, count) \
  UNROLL                \
  for (int k = 0; k < (count); k++)

typedef struct {
  real lambda, mu;  // Lame's constants at a Young's modulus of 1
} Material;

// One component on a face of constant x. The corners sum to 4 * corner + mode[0].
typedef struct {
  pack corner, mode[4];
} Face;

INLINE Face face_of(const pack* u) {
  const pack near = u[1] - u[0], far = u[3] - u[2], up = u[2] - u[0];
  const pack z = near + far, yz = far - near;
  const Face face = {u[0], {fma((pack)2, up, z), z, fma((pack)2, up, yz), yz}};
  return face;
}

INLINE void modes_between(Face low, Face high, pack* mode) {
  UP_TO(m, 4) {
    mode[m] = m ? low.mode[m] + high.mode[m] : 0;
    mode[4 + m] = high.mode[m] - low.mode[m];
  }
  mode[4] = fma((pack)4, high.corner - low.corner, mode[4]);
}

// The forces that hold these modes, as modes.
INLINE void modal_forces(Material material, pack scale, pack u[3][8], pack f[3][8]) {
  // A mode is four times its gradient, and a coordinate's square has the mean 1/3.
  const pack lambda = scale * (material.lambda / 16), mu = scale * (material.mu / 16);
  const pack third_lambda = scale * (material.lambda / 48), third_mu = scale * (material.mu / 48);
  const pack hourglass = scale * ((material.lambda + 4 * material.mu) / 144);
  const pack pressure = lambda * (u[0][4] + u[1][2] + u[2][1]);
  const pack twist = third_mu * (u[0][3] + u[1][5] + u[2][6]);
  EACH_AXIS(k) {
    const int i = (k + 1) % 3, j = (k + 2) % 3;
    const int ik = MODE(i) | MODE(k), jk = MODE(j) | MODE(k), ij = MODE(i) | MODE(j);
    const pack bending = third_lambda * (u[i][ik] + u[j][jk]);
    f[k][0] = 0;
    f[k][MODE(k)] = fma(mu + mu, u[k][MODE(k)], pressure);
    f[i][MODE(j)] = f[j][MODE(i)] = mu * (u[i][MODE(j)] + u[j][MODE(i)]);
    f[i][ik] = fma(mu, u[i][ik], bending);
    f[j][jk] = fma(mu, u[j][jk], bending);
    f[k][ij] = fma(third_mu, u[k][ij], twist);
    f[k][7] = hourglass * u[k][7];
  }
}

// With several MODULI, the field of each follows that of the one before.
#define MODULUS_AT(m, at, nx) ((at) + (int3)((m) * (nx), 0, 0))
#if MODULI > 1
#define CUBE_FORCES(material, moduli, u, f) octant_forces(material, moduli, u, f)
#else
#define CUBE_FORCES(material, moduli, u, f) modal_forces(material, moduli[0], u, f)
#endif

// One component's forces on the corners of a cube's low face. `carried` brings the modes of those
// from the cube before it along x, and takes away the modes of those on the high face.
INLINE void face_forces(const pack* f, pack* carried, pack* corner) {
  pack mode[4];
  UP_TO(m, 4) {
    mode[m] = carried[m] + (m ? f[m] - f[4 + m] : -f[4]);
    carried[m] = m ? f[m] + f[4 + m] : f[4];
  }
  const pack near = mode[0] - mode[2], near_z = mode[1] - mode[3];
  const pack far = mode[0] + mode[2], far_z = mode[1] + mode[3];
  corner[0] = near - near_z;
  corner[1] = near + near_z;
  corner[2] = far - far_z;
  corner[3] = far + far_z;
}

// v . (ke u), for the values at the corners.
INLINE pack cube_work(Material material, pack v[3][8], pack u[3][8]) {
  pack mode[3][8], f[3][8], work = 0;
  EACH_AXIS(c) modes_between(face_of(u[c]), face_of(u[c] + 4), mode[c]);
  modal_forces(material, 1, mode, f);
  EACH_AXIS(c) {
    modes_between(face_of(v[c]), face_of(v[c] + 4), mode[c]);
    UP_TO(m, 7) work = fma(mode[c][m + 1], f[c][m + 1], work);
  }
  return work;
}

// Every diagonal entry of ke.
INLINE real cube_diagonal(Material material) { return (material.lambda + 4 * material.mu) / 9; }
