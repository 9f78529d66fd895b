// RMS norm with a result of one byte. The row, or each GROUP of its elements, gets a quantisation
// scale, which follows from its largest result. A row that is not cached is read three times.
//
// Further constants: GROUP (0 for whole rows; otherwise VECTOR divides it, and there are no edges),
// IS_INT8 (or else float8_e4m3fn).

// The largest size so far. `poison` becomes NaN with the first value that is not finite.
typedef struct {
  pack size, poison;
} Largest;

INLINE void take_in(Largest* largest, pack y) {
  largest->size = max(largest->size, fabs(y));
  largest->poison = fma(y, (pack)0, largest->poison);
}

INLINE real size_of(Largest largest) {
  return pack_sum(largest.poison) == 0 ? pack_reduce(largest.size, REDUCE_MAX) : (real)INFINITY;
}

// OpenCL's division may be two units off, so its remainder corrects it. Infinity gives NaN.
INLINE float quantisation_scale(float largest) {
  const float top = IS_INT8 ? 127 : 448, least = IS_INT8 ? FLT_MIN : 1.0f / (448 * 512);
  const float guess = largest * (1 / top), scale = fma(fma(-guess, top, largest), 1 / top, guess);
  return IS_INT8 && largest == 0 ? 1 : scale < least ? least : scale;
}

// Stores the scale of group `number`, and gives its inverse.
INLINE real publish_scale(const RowIterator* iter, index number, real largest, bool writes) {
  const real scale = quantisation_scale(largest);
  if (writes) {
    scales_store_one(iter->arrays.scales + iter->origin.scales + number * iter->step.scales, scale);
  }
  return 1 / scale;
}

// Turns a batch that has been multiplied by the transform's scale into y.
INLINE void normalise_batch(Batch* batch, const RowIterator* iter, const Transform* transform,
                            Largest* largest) {
  EACH_SLOT(slot) {
    const Position pos = pack_position(iter, batch->start, batch->full, slot);
    if (pos.exists) {
      batch->body[slot] = affine(to_x_hat(batch->body[slot], transform), iter, pos);
      take_in(largest, batch->body[slot]);
    }
  }
  EACH_EDGE(slot, batch->edges) {
    const pack y = affine(to_x_hat(batch->edge[slot], transform), iter, edge_position(iter, slot));
    batch->edge[slot] = pack_first(y);
    take_in(largest, y);
  }
}

#if GROUP == 0

INLINE void store_quantised(const Batch* batch, const RowIterator* iter, real inverse) {
  EACH_SLOT(slot) {
    const Position pos = pack_position(iter, batch->start, batch->full, slot);
    if (pos.exists) STORE(q, pos, batch->body[slot] * inverse);
  }
  EACH_EDGE(slot, batch->edges)
    STORE_ONE(q, edge_position(iter, slot), batch->edge[slot] * inverse);
}

INLINE void reread_batch(const RowIterator* iter, index start, const bool full,
                         const Transform* transform, Largest* largest, const bool writes,
                         real inverse) {
  Batch batch;
  load_batch(&batch, iter, start, full, writes ? LAST_READ : PLAIN_READ);
  if (writes) prefetch_batch(iter, start, full, true);
  if (writes) store_sum(&batch, iter);
  if (RESCALE) scale_batch(&batch, transform->scale);
  normalise_batch(&batch, iter, transform, largest);
  if (writes) store_quantised(&batch, iter, inverse);
}

INLINE void reread(const RowIterator* iter, const Transform* transform, Largest* largest,
                   const bool writes, real inverse) {
  const index last = last_batch(iter);
  NO_UNROLL
  for (index start = 0; start < last; start += BATCH_PACKS) {
    reread_batch(iter, start, FULL, transform, largest, writes, inverse);
  }
  reread_batch(iter, last, LAST, transform, largest, writes, inverse);
}

#define ROOM(name) TEAM_SCRATCH(name, 1, 1)

INLINE void quantise(Batch* batch, const RowIterator* iter, const Transform* transform,
                     __local real* room) {
  Largest largest = {(pack)0, (pack)0};
  if (CACHE) normalise_batch(batch, iter, transform, &largest);
  if (!CACHE) reread(iter, transform, &largest, false, 0);
  real size = size_of(largest);
  team_reduce(&size, 1, room, 0, REDUCE_MAX);
  if (!iter->active) return;
  const real inverse = publish_scale(iter, 0, size, lane_id() == 0);
  if (CACHE) store_quantised(batch, iter, inverse);
  if (!CACHE) reread(iter, transform, &largest, true, inverse);
}

#elif CACHE

#define GROUP_PACKS (GROUP / VECTOR)
#define ROOM(name) __local real name[TEAMS * BATCH_PACKS]

// Each pack's largest size goes to `room`. One lane for each group puts the inverse of its scale in
// the place of its first.
INLINE void quantise(Batch* batch, const RowIterator* iter, const Transform* transform,
                     __local real* room) {
  room += team_id() * BATCH_PACKS;
  Largest unused = {(pack)0, (pack)0};
  normalise_batch(batch, iter, transform, &unused);
  EACH_SLOT(slot) {
    Largest largest = {(pack)0, (pack)0};
    take_in(&largest, batch->body[slot]);
    room[slot * LANES + lane_id()] = size_of(largest);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint group = lane_id(); group < (uint)iter->end / GROUP_PACKS; group += LANES) {
    __local real* const own = room + group * GROUP_PACKS;
    real size = 0;
    // Each lane starts at another pack, and so in another bank.
    for (uint k = 0; k < GROUP_PACKS; k++) size = fmax(size, own[(group + k) % GROUP_PACKS]);
    own[0] = publish_scale(iter, group, size, true);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  EACH_SLOT(slot) {
    const Position pos = pack_position(iter, 0, LAST, slot);
    const uint first = (slot * LANES + lane_id()) / GROUP_PACKS * GROUP_PACKS;
    if (pos.exists && iter->active) STORE(q, pos, batch->body[slot] * room[first]);
  }
}

#else

#define GROUP_PACKS (GROUP / VECTOR)
#define ROOM(name) __local real* const name = 0

INLINE pack result_at(const RowIterator* iter, Position pos, const Transform* transform,
                      const bool writes) {
  pack value = LOAD(x, pos);
#if HAS_RESIDUAL
  value = sum_round(value + LOAD(residual, pos));
  if (writes) STORE(sum, pos, value);
#endif
  return affine(to_x_hat(RESCALE ? value * transform->scale : value, transform), iter, pos);
}

// A lane takes whole groups.
INLINE void quantise(Batch* batch, const RowIterator* iter, const Transform* transform,
                     __local real* room) {
  for (index group = lane_id(); group < iter->end / GROUP_PACKS; group += LANES) {
    const index first = group * GROUP_PACKS - lane_id();  // pack_position adds the lane again
    Largest largest = {(pack)0, (pack)0};
    for (index k = 0; k < GROUP_PACKS; k++) {
      take_in(&largest, result_at(iter, pack_position(iter, first + k, FULL, 0), transform, false));
    }
    const real inverse = publish_scale(iter, group, size_of(largest), true);
    for (index k = 0; k < GROUP_PACKS; k++) {
      const Position pos = pack_position(iter, first + k, FULL, 0);
      STORE(q, pos, result_at(iter, pos, transform, true) * inverse);
    }
  }
}

#endif

KERNEL norm_quantise(ARRAY_PARAMETERS, SCALAR_PARAMETERS) {
  MOMENTS_SCRATCH(scratch);
  ROOM(room);
  UNPACK_PARAMETERS;
  const RowIterator iter = make_iterator(&geometry, &arrays, group_id(), false, false);
  Batch batch;
  if (CACHE) load_batch(&batch, &iter, 0, LAST, PLAIN_READ);
  if (CACHE) prefetch_batch(&iter, 0, LAST, false);
  if (CACHE) store_sum(&batch, &iter);
  stat root;
  const Moments moments = measure(&iter, &batch, 0, epsilon, &root, scratch);
  const Transform transform = make_transform(&moments, root * root, epsilon);
  quantise(&batch, &iter, &transform, room);
}
