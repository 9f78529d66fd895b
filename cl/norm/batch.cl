// A batch is the part of a row that one work-item holds in registers at a time.
//
// Constants: SLOTS, EDGES, HAS_RESIDUAL, HAS_DSUM, RELOAD (read the weight and dsum
// where they are used, to save registers), PREFETCH_RESULT (a write must fetch its line first),
// PIPELINE (see fetch_batch; every slot must be whole or be read without a branch), SPLIT_PREFETCH
// (see prefetch_batch; SLOTS must be even), LOCAL_WEIGHT (see keep_weight).

// Unrolling keeps a batch in registers. Past these counts it would only slow the compiler down.
#if SLOTS <= 32
#define EACH_SLOT(slot) \
  UNROLL                \
  for (int slot = 0; slot < SLOTS; slot++)
#else
#define EACH_SLOT(slot) \
  NO_UNROLL             \
  for (int slot = 0; slot < SLOTS; slot++)
#endif
#if EDGES <= 4
#define EACH_EDGE(slot, count)             \
  UNROLL                                   \
  for (int slot = 0; slot < EDGES; slot++) \
    if (slot < (count))
#else
#define EACH_EDGE(slot, count) \
  NO_UNROLL                    \
  for (int slot = 0; slot < (count); slot++)
#endif

#define HOLDS_DSUM (HAS_DSUM && CACHE && !RELOAD)

// Every batch of a chunk but the last is full, and needs no bounds checks.
#define FULL true
#define LAST false

#define WORDS (sizeof(x_raw) / 4)

typedef struct {
  index start;  // the first pack of lane 0
  bool full;
  int packs, edges;  // how many of each exist; the other packs are zero
  pack body[SLOTS];
  real edge[EDGES ? EDGES : 1];
#if BACKWARD
  pack dy[SLOTS], factor[SLOTS], dsum[SLOTS];  // dy has passed back through any SiLU
  real dy_edge[EDGES ? EDGES : 1], g_edge[EDGES ? EDGES : 1], dsum_edge[EDGES ? EDGES : 1];
#endif
#if HAS_GATE
  pack gate[SLOTS];  // backward, this is dy times the derivative of silu(gate)
  real gate_edge[EDGES ? EDGES : 1];
#endif
#if LOCAL_WEIGHT
  const __local pack* weight;  // the lane's first slot; the next is a work-group further on
#endif
#if PIPELINE
  uint x_next[SLOTS][WORDS], dy_next[SLOTS][WORDS];  // the next row's packs, as they are stored
#endif
} Batch;

// How many of the numbers lane, lane + LANES, ... are below `limit`.
INLINE int lane_count(int limit) { return (uint)(limit + LANES - 1 - lane_id()) / LANES; }

INLINE bool has_pack(const Batch* batch, int slot) {
  return slot < WHOLE_SLOTS || slot < batch->packs;
}

#if PIPELINE
// Starts the loads of a cached row. Nothing waits for them until load_batch, one iteration later.
INLINE void fetch_batch(Batch* batch, const RowIterator* iter) {
  EACH_SLOT(slot) {
    const Position pos = read_position(iter, 0, LAST, slot);
    const x_raw x = x_fetch(iter->arrays.x + pos.at.x, iter->step.x, pos.extent);
    const dy_raw dy = dy_fetch(iter->arrays.dy + pos.at.dy, iter->step.dy, pos.extent);
    UNROLL
    for (int k = 0; k < WORDS; k++) {
      batch->x_next[slot][k] = x.word[k];
      batch->dy_next[slot][k] = dy.word[k];
    }
  }
}

INLINE pack decode_words(const uint* words) {
  x_raw raw;
  UNROLL
  for (int k = 0; k < WORDS; k++) raw.word[k] = words[k];
  return x_decode(raw);
}

#define TAKE(array, pos, slot) decode_words(batch->array##_next[slot])
#else
#define TAKE(array, pos, slot) LOAD(array, pos)
#endif

#if LOCAL_WEIGHT
// A lane meets the same weights in all its cached rows, so it gathers and widens them only once.
// No other work-item reads its part of `room`, which therefore needs no barrier.
INLINE void keep_weight(Batch* batch, const RowIterator* iter, __local pack* room) {
  batch->weight = room + local_id();
  EACH_SLOT(slot) {
    const Position pos = read_position(iter, 0, LAST, slot);
    if (BRANCHLESS_READS || pos.exists) room[local_id() + slot * GROUP_SIZE] = factor_at(iter, pos);
  }
}

#define FACTOR(pos, slot) batch->weight[slot * GROUP_SIZE]
#else
#define FACTOR(pos, slot) factor_at(iter, pos)
#endif

#if BACKWARD && HAS_SILU
// Passes dy back through the activation. `statistics` has the forward pass's transforms.
INLINE pack before_silu(pack dy, pack x, const RowIterator* iter, Position pos) {
  const __global stat* const own =
      (const __global stat*)iter->arrays.statistics + 4 * (long)iter->row;
  const Transform forward = {own[0], own[1], own[2], own[3]};
  const pack y = affine(to_x_hat(RESCALE ? x * forward.scale : x, &forward), iter, pos);
  return dy * silu_slope(y, sigmoid(y));
}
#else
#define before_silu(dy, x, iter, pos) (dy)
#endif

#if BACKWARD && HAS_GATE
// Passes dy back through the gate. It also gives dy times the derivative of silu(gate).
INLINE pack before_gate(pack dy, pack* sloped, const RowIterator* iter, Position pos) {
  const pack gate = READ(gate, pos), s = sigmoid(gate);
  *sloped = dy * silu_slope(gate, s);
  return dy * (gate * s);
}
#endif

// Loads x and any dy. A residual is added and rounded, as a separate operation would do it.
INLINE void load_batch(Batch* batch, const RowIterator* iter, index start, const bool full,
                       const int use) {
  batch->start = start;
  batch->full = full;
  batch->packs =
      full || WHOLE_SLOTS == SLOTS ? SLOTS : lane_count(min(iter->end - start, (index)BATCH_PACKS));
  batch->edges = EDGES && !full ? lane_count(iter->edges) : 0;
  EACH_SLOT(slot) {
    Position pos = read_position(iter, start, full, slot);
    pos.extent.use = use;
    pack value = 0, other = 0, weight = 1;
    if (BRANCHLESS_READS || pos.exists) {
      value = TAKE(x, pos, slot);
#if BACKWARD
      other = before_silu(TAKE(dy, pos, slot), value, iter, pos);
#if HAS_GATE
      other = before_gate(other, &batch->gate[slot], iter, pos);
#endif
      if (HAS_FACTOR && !RELOAD) weight = FACTOR(pos, slot);
      if (HOLDS_DSUM) batch->dsum[slot] = LOAD(dsum, pos);
#elif HAS_RESIDUAL
      other = LOAD(residual, pos);
#endif
    }
    if (BRANCHLESS_READS && !pos.exists) value = other = 0;
#if BACKWARD
    batch->dy[slot] = other;
    batch->factor[slot] = weight;
#elif HAS_RESIDUAL
    value = sum_round(value + other);
#endif
    batch->body[slot] = value;
  }
  EACH_EDGE(slot, batch->edges) {
    const Position pos = edge_position(iter, slot);
    real value = LOAD_ONE(x, pos);
#if BACKWARD
    pack dy = before_silu(READ(dy, pos), (pack)value, iter, pos);
#if HAS_GATE
    pack sloped;
    dy = before_gate(dy, &sloped, iter, pos);
    batch->gate_edge[slot] = pack_first(sloped);
#endif
    batch->dy_edge[slot] = pack_first(dy);
    batch->g_edge[slot] = pack_first(dy * factor_at(iter, pos));
    if (HOLDS_DSUM) batch->dsum_edge[slot] = LOAD_ONE(dsum, pos);
#elif HAS_RESIDUAL
    value = pack_first(sum_round((pack)(value + LOAD_ONE(residual, pos))));
#endif
    batch->edge[slot] = value;
  }
}

INLINE void store_sum(const Batch* batch, const RowIterator* iter) {
#if HAS_RESIDUAL
  EACH_SLOT(slot) {
    const Position pos = pack_position(iter, batch->start, batch->full, slot);
    if (pos.exists) STORE(sum, pos, batch->body[slot]);
  }
  EACH_EDGE(slot, batch->edges) STORE_ONE(sum, edge_position(iter, slot), batch->edge[slot]);
#endif
}

#if BACKWARD
INLINE pack factor_of(const Batch* batch, const RowIterator* iter, Position pos, int slot) {
  return !HAS_FACTOR ? (pack)1 : RELOAD ? FACTOR(pos, slot) : batch->factor[slot];
}

// dy * factor, less the baseline of a centred row (see moments.cl). A product of two half types is
// exact, so only there does a fused operation still leave zero where it equals the baseline.
INLINE pack weighted_dy(const Batch* batch, const RowIterator* iter, Position pos, int slot,
                        stat baseline) {
  const pack dy = batch->dy[slot];
  const pack weight = factor_of(batch, iter, pos, slot);
  if (!CENTRE) return dy * weight;
  const pack shift = pos.exists ? baseline : (stat)0;
  const bool is_plain = HAS_WEIGHT && !(HAS_OFFSET || HAS_SCALE || HAS_SILU || HAS_GATE);
  const bool is_exact = is_plain && sizeof(dy_bits) == 2 && sizeof(weight_bits) == 2;
  return is_exact ? fma(dy, weight, -shift) : dy * weight - shift;
}
#endif

// Fetches the same batch of a later team into the cache, so that memory is busy while this one
// computes and waits. With SPLIT_PREFETCH it fetches half as much: the row's first half in the
// course of the first read, and the rest while it is read `again`. Memory then never idles in
// either.
INLINE void prefetch_batch(const RowIterator* iter, index start, const bool full,
                           const bool again) {
  if ((again && !SPLIT_PREFETCH) || !iter->has_later) return;
  if (SPLIT_PREFETCH) start = (start + (again ? iter->end : 0)) / 2;
  RowIterator later = *iter;
  later.origin = iter->later;
  EACH_SLOT(slot) {
    const Position pos = pack_position(&later, start, full, slot);
    if (pos.exists && (!SPLIT_PREFETCH || slot < SLOTS / 2)) {
      prefetch_line(iter->arrays.x + pos.at.x);
#if BACKWARD
      prefetch_line(iter->arrays.dy + pos.at.dy);
      if (HAS_DSUM) prefetch_line(iter->arrays.dsum + pos.at.dsum);
#elif HAS_RESIDUAL
      prefetch_line(iter->arrays.residual + pos.at.residual);
#endif
#if HAS_GATE
      prefetch_line(iter->arrays.gate + pos.at.gate);
#endif
      if (PREFETCH_RESULT || IS_OFF_LINE(RESULT, pos)) {
        prefetch_line(iter->arrays.RESULT + pos.at.RESULT);
      }
    }
  }
}

INLINE void scale_batch(Batch* batch, stat scale) {
  EACH_SLOT(slot) batch->body[slot] *= scale;
  EACH_EDGE(slot, batch->edges) batch->edge[slot] *= pack_first((pack)scale);
}
