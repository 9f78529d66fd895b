// In place of partial_grads.cl, where the weight and the bias are the same all along a row, as in
// one channel of a group norm. A team then sums its own chunk, and there is no persistent grid.
//
// The sums of dy * x_hat come first, and `pitch` elements later those of dy. Each has a line for
// each chunk, with an element for each row.

#define PARTIAL_SUMS (HAS_DWEIGHT + HAS_DBIAS)
#define PARAM_GRADS 0
#define GRAD_TILE(name) TEAM_SCRATCH(name, PARTIAL_SUMS* STAT_SIZE, PARTIAL_SUMS* STAT_SIZE)
#define EACH_GRAD(which) \
  UNROLL                 \
  for (int which = 0; which < PARTIAL_SUMS; which++)

typedef struct {
  long pitch;
  bool wanted, fresh;
  pack batch[PARTIAL_SUMS];
  stat sum[PARTIAL_SUMS], error[PARTIAL_SUMS];
} GradSums;

INLINE void accumulate_pack(GradSums* grads, const RowIterator* iter, Position pos, int slot,
                            pack dy, pack x_hat) {
  EACH_GRAD(which) {
    pack* const sum = &grads->batch[which];
    *sum = HAS_DWEIGHT && which == 0 ? fma(dy, x_hat, *sum) : *sum + dy;
  }
}

INLINE void accumulate_edge(GradSums* grads, const RowIterator* iter, Position pos, int slot,
                            pack dy, pack x_hat) {
  EACH_GRAD(which) {
    const stat term = first_of(HAS_DWEIGHT && which == 0 ? dy * x_hat : dy);
    kahan_add(&grads->sum[which], &grads->error[which], term);
  }
}

INLINE void end_batch(GradSums* grads) {
  EACH_GRAD(which) {
    kahan_add(&grads->sum[which], &grads->error[which], horizontal_sum(grads->batch[which]));
    grads->batch[which] = 0;
  }
}

INLINE void store_partial_grads(const GradSums* grads, const RowIterator* iter,
                                __local real* tile) {
  Stats sums;
  EACH_GRAD(which) sums.whole[which] = grads->sum[which];
  team_sum(sums.part, PARTIAL_SUMS * STAT_SIZE, tile, 0);
  if (!iter->active || lane_id() != 0) return;
  const long line = grads->pitch / iter->geometry.splits;
  Position pos = {true, iter->origin, {iter->live}, !ACROSS};
  pos.at.partial_grad += iter->split * line;
  EACH_GRAD(which) {
    PUT(partial_grad, pos, (pack)sums.whole[which]);
    pos.at.partial_grad += grads->pitch;
  }
}
