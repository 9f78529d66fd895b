// The gradients of the normalisations. row_iterator.cl says who owns which elements.
//
// Nothing is saved by the forward pass: the moments come from x again, in the read that dx needs
// anyway. If the weight or the bias needs a gradient, the kernel is a persistent grid: each
// work-group loops over many rows, and sums a partial gradient. Split rows have such a grid for
// each chunk, and get their transforms from split.cl. If the parameters differ between rows, as a
// scale for each image does, there is a grid for each segment of rows that share them.
//
// The partial gradients may borrow the end of dx. The rows that belong there are then summed but
// not written, and a last launch writes them once reduce_grads.cl has read the partial gradients.
//
// Further constants: HAS_DSUM (a gradient that is added to dx), HAS_DTERM (dx is also stored in the
// type of dy), HAS_DGATE, HAS_DSCALE and HAS_DSHIFT (these gradients have the shape of x, and so
// need no sum), SCALES_ELEMENTS (the scale has that shape), SEGMENTS (there are several), and
// REVERSE and PEEL_SUMS as in forward.cl.

INLINE pack input_gradient(pack g, pack x_hat, const Transform* transform) {
  const pack g_gain = transform->g_gain, x_hat_gain = transform->x_hat_gain,
             dx_offset = transform->dx_offset;
  if (!CENTRE) return fma(g, g_gain, x_hat * x_hat_gain);
  return fma(g, g_gain, fma(x_hat, x_hat_gain, dx_offset));
}

// Writes the gradients that have the shape of x. `sloped` is what a batch keeps for the gate.
INLINE void store_gradients(const RowIterator* iter, Position pos, pack dx, pack x_hat, pack dy,
                            pack factor, pack sloped) {
  PUT(dx, pos, dx);
#if HAS_DTERM
  PUT(dterm, pos, dx);
#endif
#if HAS_DGATE
  const bool is_linear = !HAS_BIAS && !HAS_SHIFT;
  PUT(dgate, pos,
      sloped * (is_linear ? x_hat * factor : modulate(affine(x_hat, iter, pos), iter, pos)));
#endif
#if HAS_DSCALE
  PUT(dscale, pos, dy * affine(x_hat, iter, pos));
#endif
#if HAS_DSHIFT
  PUT(dshift, pos, dy);
#endif
}

#if HAS_GATE
#define SLOPED(value) (value)
#else
#define SLOPED(value) 0
#endif

// dy as the partial gradients take it.
INLINE pack summand(pack dy, const RowIterator* iter, Position pos) {
  return SCALES_ELEMENTS && PARTIAL_SUMS ? dy * modulation_at(iter, pos) : dy;
}

// Adds a batch to the partial gradients, and `writes` its dx. The batch has been multiplied by the
// transform's scale.
INLINE void finish_batch(const Batch* batch, const RowIterator* iter, const Transform* transform,
                         GradSums* grads, bool writes) {
  EACH_SLOT(slot) {
    const Position pos = read_position(iter, batch->start, batch->full, slot);
    if (BRANCHLESS_READS || pos.exists) {
      const pack x_hat = to_x_hat(batch->body[slot], transform);
      const pack g = weighted_dy(batch, iter, pos, slot, transform->baseline);
      pack dx = input_gradient(g, x_hat, transform);
      if (HAS_DSUM) dx += HOLDS_DSUM ? batch->dsum[slot] : LOAD(dsum, pos);
      const pack dy = batch->dy[slot], factor = HAS_DGATE ? factor_of(batch, iter, pos, slot) : 1;
      if (writes && pos.exists)
        store_gradients(iter, pos, dx, x_hat, dy, factor, SLOPED(batch->gate[slot]));
      accumulate_pack(grads, iter, pos, slot, summand(dy, iter, pos), x_hat);
    }
  }
  EACH_EDGE(slot, batch->edges) {
    const Position pos = edge_position(iter, slot);
    const pack x_hat = to_x_hat(batch->edge[slot], transform);
    const pack g = batch->g_edge[slot] - transform->baseline;
    real dx = pack_first(input_gradient(g, x_hat, transform));
    if (HAS_DSUM) dx += HOLDS_DSUM ? batch->dsum_edge[slot] : LOAD_ONE(dsum, pos);
    const pack dy = batch->dy_edge[slot], factor = HAS_DGATE ? factor_at(iter, pos) : 1;
    if (writes) store_gradients(iter, pos, dx, x_hat, dy, factor, SLOPED(batch->gate_edge[slot]));
    accumulate_edge(grads, iter, pos, slot, summand(dy, iter, pos), x_hat);
  }
  end_batch(grads);
}

INLINE void reread_batch(const RowIterator* iter, index start, const bool full,
                         const Transform* transform, GradSums* grads, bool writes) {
  Batch batch;
  load_batch(&batch, iter, start, full, PHASE == WHOLE_ROWS ? LAST_READ : PLAIN_READ);
  if (PHASE == RESULTS) prefetch_batch(iter, start, full, false);
  if (RESCALE) scale_batch(&batch, transform->scale);
  finish_batch(&batch, iter, transform, grads, writes);
}

// Reads the team's chunk again, and finishes it.
INLINE void reread_chunk(const RowIterator* iter, const Transform* transform, GradSums* grads,
                         bool writes) {
  const index last = GRADS_IN_REGISTERS ? iter->begin : last_batch(iter);
  if (REVERSE) reread_batch(iter, last, LAST, transform, grads, writes);
  NO_UNROLL
  for (index step = 0; step < last - iter->begin; step += BATCH_PACKS) {
    const index start = REVERSE ? last - BATCH_PACKS - step : iter->begin + step;
    reread_batch(iter, start, FULL, transform, grads, writes);
  }
  if (!REVERSE) reread_batch(iter, last, LAST, transform, grads, writes);
}

// A row block is the rows that a work-group takes at once. Work-group m of the persistent grid
// takes the blocks first + m * spacing + iteration * stride, and writes dx for those below
// `written`. The partial gradients begin `skip` elements into `partial_grad`, or with SEGMENTS so
// many after the last segment's.
KERNEL norm_gradient(ARRAY_PARAMETERS, INPUT(transforms), SCALAR_PARAMETERS, int grid_size,
                     int first, int spacing, int stride, int iterations, int written,
                     int accumulates, long skip, long pitch) {
  UNPACK_PARAMETERS;
  GRAD_TILE(tile);
#if PHASE == WHOLE_ROWS
  MOMENTS_SCRATCH(scratch);
#endif
  uint number = PHASE == RESULTS && REVERSE ? group_count() - 1 - group_id() : group_id();
#if SEGMENTS
  const uint segment = number / (grid_size * geometry.splits);
  number -= segment * grid_size * geometry.splits;
  geometry.first_team = segment * geometry.teams;
  skip *= segment;
#endif
  const uint grid_rank = PHASE == RESULTS ? number % grid_size : number;
  const uint chunk = PHASE == RESULTS ? number / grid_size * chunk_groups(&geometry) : 0;
  arrays.partial_grad +=
      skip + (LOCAL_REDUCE ? grid_rank : (long)grid_rank * TEAMS + team_id()) * PARAM_GRADS * pitch;
  GradSums grads = {pitch, accumulates, true};
  const uint start = PARAM_GRADS ? first + grid_rank * spacing : grid_rank;
  const uint stop = min((ulong)chunk_groups(&geometry), start + (ulong)iterations * stride);
  uint group = start;
#if PHASE == WHOLE_ROWS
  Batch batch;
#endif
#if LOCAL_WEIGHT || PIPELINE
  const RowIterator first_iter = make_iterator(&geometry, &arrays, start, false, PEEL_SUMS);
#endif
#if LOCAL_WEIGHT
  __local pack weights[SLOTS * GROUP_SIZE];
  keep_weight(&batch, &first_iter, weights);
#endif
#if PIPELINE
  fetch_batch(&batch, &first_iter);
#endif
  NO_UNROLL
  do {
    const bool writes = !PARAM_GRADS || group < written;
#if PHASE == WHOLE_ROWS
    const RowIterator iter = make_iterator(&geometry, &arrays, group, false, PEEL_SUMS);
    if (CACHE) load_batch(&batch, &iter, 0, LAST, PLAIN_READ);
    const stat pivot = load_pivot(&iter);
    if (CACHE) prefetch_batch(&iter, 0, LAST, false);
    stat root;
    const Moments moments = measure(&iter, &batch, pivot, epsilon, &root, scratch);
#if PIPELINE
    // Any earlier, these loads would hold up those of the weight and the pivot.
    const uint next = group + stride < stop ? group + stride : group;
    const RowIterator next_iter = make_iterator(&geometry, &arrays, next, false, PEEL_SUMS);
    fetch_batch(&batch, &next_iter);
#endif
    // With a centre, each of a row's two reductions protects the other's local memory.
    if (PARAM_GRADS && !CENTRE) team_restart();
    const Transform transform = make_transform(&moments, root * root, epsilon);
    if (CACHE && iter.active) finish_batch(&batch, &iter, &transform, &grads, writes);
    if (!CACHE && iter.active) {
      const RowIterator again = make_iterator(&geometry, &arrays, group, false, true);
      reread_chunk(&again, &transform, &grads, writes);
    }
#else
    const RowIterator iter = make_iterator(&geometry, &arrays, chunk + group, true, true);
    if (iter.active) {
      const Transform transform = START(transforms, Transform)[iter.row];
      reread_chunk(&iter, &transform, &grads, writes);
    }
#endif
    grads.fresh = false;
    group += stride;
  } while (PARAM_GRADS && group < stop);
  if (PARTIAL_SUMS && accumulates) {
    const RowIterator iter =
        make_iterator(&geometry, &arrays, chunk + start, PHASE == RESULTS, true);
    store_partial_grads(&grads, &iter, tile);
  }
}
