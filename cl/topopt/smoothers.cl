// The smoothers of each level. All are scaled so that no eigenvalue of smoother * K exceeds 1,
// whatever the design is, and so no eigenvalue has to be estimated. A ghost has no weight, as if it
// were fixed.

// Jacobi's, over `bound`: ke's largest eigenvalue, which is at least that of any sum of cubes.
KERNEL finest_weights(UNALIASED_INPUT(scale), UNALIASED_INPUT(fixed), OUTPUT(weights), SIZE(nodes),
                      index pitch, index first, index last, float bound) {
  const int3 nodes = SIZE_OF(nodes), cubes = nodes - 1;
  EACH(item, last - first) {
    const index n = first + item;
    const int3 at = coordinates_of(n, nodes);
    float sum = 0;
    UP_TO(k, 8) {
      const int3 cube = at - corner_at(k);
      if (is_within(cube, cubes)) sum += IN(scale, float)[index_of(cube, cubes)];
    }
    const int fixed = IN(fixed, uchar)[n];
    EACH_AXIS(c) START(weights, float)[c * pitch + n] = fixed & (1 << c) ? 0 : 1 / (bound * sum);
  }
}

// l1-Jacobi on the matrix scaled to a unit diagonal.
KERNEL stencil_weights(UNALIASED_INPUT(stencil), OUTPUT(weights), SIZE(nodes), index pitch,
                       index weights_pitch, index first, index last) {
  const int3 nodes = SIZE_OF(nodes);
  EACH(item, (last - first - 1) / VECTOR + 1) {
    const index n = first + item * VECTOR;
    pack sum[3] = {0, 0, 0};
    NO_UNROLL
    for (int number = -AFTER; number <= AFTER; number++) {
      const index other = n + index_of(offset_of(13 + number), nodes);
      const int slot = number ? abs(number) - 1 : OWN;
      EACH_AXIS(j) {
        const pack diagonal = PACK_AT(stencil, ENTRY(OWN, j, j) + other);
        const pack factor = diagonal > 0 ? rsqrt(diagonal) : 0;
        EACH_AXIS(i) {
          const index entry = number < 0 ? ENTRY(slot, j, i) + other : ENTRY(slot, i, j) + n;
          sum[i] = fma(fabs(PACK_AT(stencil, entry)), factor, sum[i]);
        }
      }
    }
    EACH_AXIS(i) {
      const pack diagonal = PACK_AT(stencil, ENTRY(OWN, i, i) + n);
      const pack weight = diagonal > 0 ? rsqrt(diagonal) / sum[i] : 0;
      PUT_PACK(weights, i * weights_pitch + n, only_live(weight, last - n));
    }
  }
}

// Once an axis is one cube thick, coarser cubes grow flat, and the nodes across it are coupled too
// tightly for those. The two nodes across a plate, or the four across a beam, are then solved
// together as a patch (block Jacobi). `across` is 2 for each such axis, and 1 for the others.
#define WEAK_PATCH_PIVOT 1e-5f  // of its diagonal entry; such an unknown is left alone

INLINE index patch_member(index patch, int member, int3 nodes, int3 across) {
  return index_of(coordinates_of(patch, nodes / across) + coordinates_of(member, across), nodes);
}

// A cube touches 8 / members patches, which bounds the eigenvalues.
KERNEL invert_patches(UNALIASED_INPUT(stencil), OUTPUT(inverses), SIZE(nodes), index pitch,
                      SIZE(across)) {
  const int3 nodes = SIZE_OF(nodes), across = SIZE_OF(across);
  const int members = count_of(across), size = 3 * members;
  const index patches = count_of(nodes) / members;
  EACH(patch, patches) {
    __global float* const a = START(inverses, float) + patch;
#define A(i, j) a[((i) * size + (j)) * patches]
    for (int m = 0; m < members; m++) {
      for (int other = 0; other < members; other++) {
        float block[3][3];
        const int3 offset = coordinates_of(other, across) - coordinates_of(m, across);
        const index node = patch_member(patch, m, nodes, across);
        read_block(IN(stencil, float), pitch, nodes, node, offset, block);
        EACH_ENTRY(i, j) A(3 * m + i, 3 * other + j) = block[i][j] * (8 / members);
      }
    }
    for (int k = 0; k < size; k++) {
      const index node = patch_member(patch, k / 3, nodes, across);
      const float least = WEAK_PATCH_PIVOT * IN(stencil, float)[ENTRY(OWN, k % 3, k % 3) + node];
      const float inverse = A(k, k) > least && least > 0 ? 1 / A(k, k) : 0;
      A(k, k) = 1;
      for (int j = 0; j < size; j++) A(k, j) *= inverse;
      for (int i = 0; i < size; i++) {
        if (i == k) continue;
        const float factor = A(i, k);
        A(i, k) = 0;
        for (int j = 0; j < size; j++) A(i, j) = fma(-factor, A(k, j), A(i, j));
      }
    }
#undef A
  }
}

// x = omega * inverse * residual, which is added to x unless this is the first guess.
KERNEL relax_patches(UNALIASED_INPUT(inverses), UNALIASED_INPUT(residual), OUTPUT(x), SIZE(nodes),
                     index pitch, SIZE(across), float omega, int is_first) {
  const int3 nodes = SIZE_OF(nodes), across = SIZE_OF(across);
  const int members = count_of(across), size = 3 * members;
  const index patches = count_of(nodes) / members;
  EACH(item, patches * members) {
    const index patch = item % patches;
    const int m = item / patches;
    float sum[3] = {0, 0, 0};
    for (int other = 0; other < members; other++) {
      const index node = patch_member(patch, other, nodes, across);
      EACH_ENTRY(i, j) {
        const float entry =
            IN(inverses, float)[((3 * m + i) * size + 3 * other + j) * patches + patch];
        sum[i] = fma(entry, IN(residual, float)[j * pitch + node], sum[i]);
      }
    }
    __global float* const own = START(x, float) + patch_member(patch, m, nodes, across);
    EACH_AXIS(i) own[i * pitch] = fma(omega, sum[i], is_first ? 0 : own[i * pitch]);
  }
}
