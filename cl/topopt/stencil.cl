// A coarse level's matrix, as 3 x 3 blocks between each node and its 26 neighbours.
//
// The matrix is symmetric, so a node stores the blocks of the 13 neighbours after it, then its own,
// then the sum of its whole row, which is zero away from supports. A product is
// row_sum * x + the sum of block * (neighbour's x - x). In that form a translation takes no force
// however the blocks were rounded, which float32 needs on a large grid.
//
// Entry (i, j) of each slot is an array over the nodes, laid out as a component of a vector is.
// Constant: RUN, the neighbouring nodes that neighbouring work-items take.

#define AFTER 13
#define OWN 13
#define ROW_SUM 14
#define SLOTS 15
#define ENTRY(slot, i, j) (((slot) * 9 + (i) * 3 + (j)) * pitch)
#define EACH_ENTRY(i, j) EACH_AXIS(i) EACH_AXIS(j)

// The 27 offsets in C order. Number 13 is no offset, and number 14 + slot is that slot's.
INLINE int3 offset_of(int number) { return (int3)(number / 9, number / 3 % 3, number % 3) - 1; }

// An entry of the block between a node and the one at an offset, which may be outside the grid.
// `blocks` is the stencil from that node on.
INLINE float read_entry(const __global float* blocks, index pitch, int3 nodes, int3 offset, int i,
                        int j) {
  const int number = offset.x * 9 + offset.y * 3 + offset.z;
  const int slot = number ? abs(number) - 1 : OWN;
  return blocks[number < 0 ? ENTRY(slot, j, i) + index_of(offset, nodes) : ENTRY(slot, i, j)];
}

INLINE void read_block(const __global float* stencil, index pitch, int3 nodes, index node,
                       int3 offset, float block[3][3]) {
  EACH_ENTRY(i, j) block[i][j] = read_entry(stencil + node, pitch, nodes, offset, i, j);
}

#define EACH_ROW(i) EACH_AXIS(i) if (i < count)

// A work-item computes `count` components of a node, 1 or 3.
INLINE void multiply_stencil(Epilogue epilogue, const __global float* restrict stencil, int3 nodes,
                             index pitch, const int count) {
  // A work-group's runs of RUN packs go through the rows in turn, which read the same x.
  const index packs = (count_of(nodes) - 1) / VECTOR + 1, runs = (packs - 1) / RUN + 1;
  EACH(item, runs * (3 / count * RUN)) {
    const index n = (item / (3 / count * RUN) * RUN + item % RUN) * VECTOR;
    const int first = item / RUN % (3 / count);
    if (n >= packs * VECTOR) continue;
    const __global float* const rows = stencil + n + 3 * first * pitch;
    const __global float* const columns = stencil + n + first * pitch;
    pack own[3], force[3];
    EACH_AXIS(j) own[j] = LOAD_PACK(epilogue.x + j * pitch + n);
    EACH_ROW(i) {
      force[i] = 0;
      EACH_AXIS(j) force[i] = fma(LOAD_PACK(rows + ENTRY(ROW_SUM, i, j)), own[j], force[i]);
    }
    UP_TO(slot, AFTER) EACH_AXIS(j) {
      const index step = index_of(offset_of(14 + slot), nodes);
      const pack after = LOAD_PACK(epilogue.x + j * pitch + n + step) - own[j];
      const pack before = LOAD_PACK(epilogue.x + j * pitch + n - step) - own[j];
      EACH_ROW(i) {
        force[i] = fma(LOAD_PACK(rows + ENTRY(slot, i, j)), after, force[i]);
        force[i] = fma(LOAD_PACK(columns + ENTRY(slot, j, i) - step), before, force[i]);
      }
    }
    EACH_ROW(i) {
      const index unknown = (first + i) * pitch + n;
      STORE_PACK(apply_epilogue(&epilogue, pending_at(&epilogue, unknown), force[i]),
                 epilogue.y + unknown);
    }
  }
}

KERNEL stencil_nodes(EPILOGUE_ARRAYS, UNALIASED_INPUT(stencil), SIZE(nodes), index pitch, int kind,
                     float omega) {
  multiply_stencil((Epilogue)EPILOGUE(kind), IN(stencil, float), SIZE_OF(nodes), pitch, 3);
}

// For a level too small to fill a GPU otherwise.
KERNEL stencil_rows(EPILOGUE_ARRAYS, UNALIASED_INPUT(stencil), SIZE(nodes), index pitch, int kind,
                    float omega) {
  multiply_stencil((Epilogue)EPILOGUE(kind), IN(stencil, float), SIZE_OF(nodes), pitch, 1);
}
