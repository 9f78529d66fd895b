// A partial gradient is the gradient of the weight or the bias, summed over some of the rows.
// reduce_grads.cl adds them in a fixed order, so the result needs no atomics and is deterministic.
//
// A lane meets the same elements in every row of its team. With GRADS_IN_REGISTERS they are one
// batch, and it keeps their sums in registers. Otherwise it adds to memory that only it touches.
//
// Further constants: HAS_DWEIGHT and HAS_DBIAS (which are wanted), LOCAL_REDUCE (the teams of a
// work-group add their partial gradients in local memory, and store one).

#define PARTIAL_SUMS (HAS_DWEIGHT + HAS_DBIAS)
#define PARAM_GRADS PARTIAL_SUMS  // those for which the kernel is a persistent grid
#define EACH_GRAD(which) \
  UNROLL                 \
  for (int which = 0; which < PARAM_GRADS; which++)

// Across rows, a pack's elements all belong to one weight.
#if ACROSS
typedef real column;
#define LOAD_COLUMN(p) partial_grad_load_one(p)
#define STORE_COLUMN(p, value) partial_grad_store_one(p, value)
#else
typedef pack column;
#define LOAD_COLUMN(p) partial_grad_load(p, iter->step.partial_grad, pos.extent)
#define STORE_COLUMN(p, value) partial_grad_store(p, iter->step.partial_grad, pos.extent, value)
#endif

typedef struct {
  long pitch;   // from the weight's partial gradient to the bias's
  bool wanted;  // false in the launch that only completes dx
  bool fresh;   // this is the team's first row, so memory holds no sums yet
  column body[PARAM_GRADS ? PARAM_GRADS : 1][GRADS_IN_REGISTERS ? SLOTS : 1];
  real edge[PARAM_GRADS ? PARAM_GRADS : 1][GRADS_IN_REGISTERS && EDGES ? EDGES : 1];
} GradSums;

// sum + dy * x_hat for the weight's gradient, and sum + dy for the bias's.
INLINE pack accumulate(pack sum, const int which, pack dy, pack x_hat) {
  return HAS_DWEIGHT && which == 0 ? fma(dy, x_hat, sum) : sum + dy;
}

INLINE column add_to_column(column sum, const int which, pack dy, pack x_hat, int live) {
#if ACROSS
  const PackParts terms = {accumulate(-(real)0, which, dy, x_hat)};
  real total = terms.part[0];
  UNROLL
  for (int k = 1; k < VECTOR; k++) total += k < live ? terms.part[k] : 0;
  return sum + total;
#else
  return accumulate(sum, which, dy, x_hat);
#endif
}

INLINE void accumulate_pack(GradSums* grads, const RowIterator* iter, Position pos, int slot,
                            pack dy, pack x_hat) {
  EACH_GRAD(which) {
#if GRADS_IN_REGISTERS
    grads->body[which][slot] =
        add_to_column(grads->body[which][slot], which, dy, x_hat, iter->live);
#else
    __global partial_grad_bits* const p =
        iter->arrays.partial_grad + which * grads->pitch + pos.at.partial_grad;
    if (grads->wanted) {
      const column before = grads->fresh ? (column)0 : LOAD_COLUMN(p);
      STORE_COLUMN(p, add_to_column(before, which, dy, x_hat, iter->live));
    }
#endif
  }
}

INLINE void accumulate_edge(GradSums* grads, const RowIterator* iter, Position pos, int slot,
                            pack dy, pack x_hat) {
  EACH_GRAD(which) {
#if GRADS_IN_REGISTERS
    grads->edge[which][slot] = pack_first(accumulate(grads->edge[which][slot], which, dy, x_hat));
#else
    __global partial_grad_bits* const p =
        iter->arrays.partial_grad + which * grads->pitch + pos.at.partial_grad;
    if (grads->wanted) {
      const real before = grads->fresh ? 0 : partial_grad_load_one(p);
      partial_grad_store_one(p, pack_first(accumulate(before, which, dy, x_hat)));
    }
#endif
  }
}

INLINE void end_batch(GradSums* grads) {}

#if LOCAL_REDUCE

#define TILE_COLUMNS (LANES * (SLOTS * PACK_LENGTH + EDGES))
#define GRAD_TILE(name) __local real name[TEAMS * TILE_COLUMNS]

// Stores the partial gradients that are in registers. `iter` is that of the team's first row.
INLINE void store_partial_grads(const GradSums* grads, const RowIterator* iter,
                                __local real* tile) {
  const int teams = min((index)TEAMS, iter->geometry.teams - iter->team + (index)team_id());
  __local real* const mine = tile + team_id() * TILE_COLUMNS;
  EACH_GRAD(which) {
    EACH_SLOT(slot) {
      const Position pos = pack_position(iter, 0, LAST, slot);
      const PackParts sums = {(pack)grads->body[which][slot]};
      UNROLL
      for (int k = 0; k < PACK_LENGTH; k++) {
        if (pos.exists) mine[pos.at.partial_grad + k * iter->step.partial_grad] = sums.part[k];
      }
    }
    EACH_EDGE(slot, lane_count(iter->edges)) {
      mine[edge_position(iter, slot).at.partial_grad] = grads->edge[which][slot];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int element = local_id(); element < iter->geometry.width; element += GROUP_SIZE) {
      real sum = tile[element];
      for (int team = 1; team < teams; team++) sum += tile[team * TILE_COLUMNS + element];
      partial_grad_store_one(iter->arrays.partial_grad + which * grads->pitch + element, sum);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}

#else

#define GRAD_TILE(name) __local real* const name = 0

INLINE void store_partial_grads(const GradSums* grads, const RowIterator* iter,
                                __local real* tile) {
  if (!GRADS_IN_REGISTERS || !iter->active) return;
  EACH_GRAD(which) {
    __global partial_grad_bits* const start = iter->arrays.partial_grad + which * grads->pitch;
    EACH_SLOT(slot) {
      const Position pos = pack_position(iter, iter->begin, LAST, slot);
      if (pos.exists)
        STORE_COLUMN(start + pos.at.partial_grad,
                     grads->body[which][GRADS_IN_REGISTERS ? slot : 0]);
    }
    EACH_EDGE(slot, lane_count(iter->edges)) {
      partial_grad_store_one(start + edge_position(iter, slot).at.partial_grad,
                             grads->edge[which][GRADS_IN_REGISTERS ? slot : 0]);
    }
  }
}

#endif
