// The tables of a mesh, as the element kernels read them.
//
// Unknowns come in nodes of BLOCK consecutive ones, and an element has NODES nodes. `nodes` has a
// row for each element and `ke` one for each of its unknowns. Their rows are padded to whole
// chunks of 16 bytes. `entries`, from starts[n] to starts[n + 1], lists element * NODES + corner
// for each place that node n has in an element.
//
// Constants: NODES, BLOCK, ELEMENTS (for each work-item), HAS_SCALE, HAS_FIXED (a byte for each
// unknown), LOCAL_MATRIX, OWN_MATRICES, BY_COLUMNS, and U_STEP, which is 1 or the argument u_step.

#define UP_TO(k, count) \
  UNROLL                \
  for (int k = 0; k < (count); k++)
#define WIDTH (NODES * BLOCK)
#define PER_CHUNK (16 / (int)sizeof(real))
#define ROW_CHUNKS ((WIDTH + PER_CHUNK - 1) / PER_CHUNK)
#define NODE_CHUNKS ((NODES + 3) / 4)

// A node of many elements adds them in runs of this many, which keeps a long sum accurate.
#define RUN 256

#if HAS_SCALE
#define SCALE_INPUT UNALIASED_INPUT(scale),
#define SCALE_OF(element) scale_load_one(START(scale, const scale_bits) + (element) * scale_step)
#else
#define SCALE_INPUT
#define SCALE_OF(element) 1
#endif

#if HAS_FIXED
#define FIXED_INPUT UNALIASED_INPUT(fixed),
#define FIXED START(fixed, const uchar)
#else
#define FIXED_INPUT
#define FIXED (const __global uchar*)0
#endif

INLINE bool is_fixed(const __global uchar* fixed, index unknown) {
  return HAS_FIXED && fixed[unknown];
}

// The table holds ke, and then its transpose. With OWN_MATRICES it holds each element's ke, whose
// transpose is read BY_COLUMNS.
#define MATRIX(transposed) \
  (START(ke, const uint4) + (OWN_MATRICES ? 0 : (transposed) * (WIDTH * ROW_CHUNKS)))
#define OWN_MATRIX(element) (OWN_MATRICES ? (index)(element) * (WIDTH * ROW_CHUNKS) : 0)

// With LOCAL_MATRIX a work-group copies it to local memory first. A chunk between the rows of two
// corners puts them in different banks.
#define CORNER_CHUNKS (BLOCK * ROW_CHUNKS)
#define ROW_START(a, c) ((a) * (CORNER_CHUNKS | LOCAL_MATRIX) + (c) * ROW_CHUNKS)
#if LOCAL_MATRIX
#define MATRIX_SPACE __local
#define DECLARE_MATRIX(name)                                                           \
  __local uint4 name[ROW_START(NODES, 0)];                                             \
  for (uint i = local_id(); i < NODES * CORNER_CHUNKS; i += LANES) {                   \
    name[ROW_START(i / CORNER_CHUNKS, 0) + i % CORNER_CHUNKS] = MATRIX(transposed)[i]; \
  }
#define AWAIT_MATRIX() barrier(CLK_LOCAL_MEM_FENCE)
#else
#define MATRIX_SPACE __global
#define DECLARE_MATRIX(name) const __global uint4* const name = MATRIX(transposed)
#define AWAIT_MATRIX() (void)0
#endif

typedef union {
  uint4 whole;
  int node[4];
  real part[PER_CHUNK];
} Chunk;

INLINE void read_corners(const __global uint4* nodes, index element, int* corners) {
  UP_TO(k, NODE_CHUNKS) {
    const Chunk chunk = {nodes[element * NODE_CHUNKS + k]};
    UP_TO(j, 4) if (4 * k + j < NODES) corners[4 * k + j] = chunk.node[j];
  }
}

INLINE void gather(const __global real* u, index step, const __global uchar* fixed,
                   const int* corners, real* values) {
  UP_TO(a, NODES) {
    const __global real* const node = u + corners[a] * (BLOCK * step);
    UP_TO(c, BLOCK) {
      const real value = node[c * step];
      values[a * BLOCK + c] = is_fixed(fixed, (index)corners[a] * BLOCK + c) ? 0 : value;
    }
  }
}

// One row of ke times the values of each of `count` elements, which is at most ELEMENTS.
INLINE void multiply_row(const MATRIX_SPACE uint4* matrix, int a, int c, real values[][WIDTH],
                         const int count, real* sums) {
  UP_TO(e, ELEMENTS) if (e < count) sums[e] = 0;
  if (BY_COLUMNS) {
    const MATRIX_SPACE real* const column = (const MATRIX_SPACE real*)matrix + a * BLOCK + c;
    UP_TO(k, WIDTH) sums[0] = fma(column[k * ROW_CHUNKS * PER_CHUNK], values[0][k], sums[0]);
    return;
  }
  const MATRIX_SPACE uint4* const row = matrix + ROW_START(a, c);
  UP_TO(k, ROW_CHUNKS) {
    const Chunk chunk = {row[k]};
    UP_TO(j, PER_CHUNK) UP_TO(e, ELEMENTS) {
      const int column = k * PER_CHUNK + j;
      if (column < WIDTH && e < count) sums[e] = fma(chunk.part[j], values[e][column], sums[e]);
    }
  }
}

// The sum of the entries of ke that one unknown of a corner puts on the diagonal. There are
// several if the element names its node more than once.
INLINE real diagonal_part(const __global uint4* ke, const int* corners, int node, int row) {
  const __global real* const entries = (const __global real*)(ke + row * ROW_CHUNKS) + row % BLOCK;
  real sum = 0;
  UP_TO(b, NODES) if (corners[b] == node) sum += entries[b * BLOCK];
  return sum;
}

// A fixed unknown has the identity's row.
#if HAS_U
#define RESULT(unknown, sum) \
  (is_fixed(FIXED, unknown) ? START(u, const real)[(unknown) * U_STEP] : (sum))
#else
#define RESULT(unknown, sum) (is_fixed(FIXED, unknown) ? 1 : (sum))
#endif
