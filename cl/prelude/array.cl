// Loads and stores for one array. A program holds one copy of this file for each array.
//
// Constants, for this copy only: ARRAY (its name), DTYPE, BYTES (of an element), READS and WRITES
// (see storage.cl), SHARED (many work-groups read it, and none writes it).
// With ARRAY set to x this defines the element type x_bits and:
//
//   x_load(p, step, extent)           the pack at p, whose elements are `step` apart
//   x_fetch(p, step, extent)          the same as an x_raw, for x_decode(raw) to finish later
//   x_store(p, step, extent, value)
//   x_load_one(p), x_store_one(p, value)
//   x_round(value)                    what a store and a load would give back
//
// A block deals the sub-group's elements to its work-items in another order than single packs do.
// The order is the same for every array, which is all that elementwise work and sums need.

#define NAMED(suffix) PASTE(ARRAY, suffix)
#define BITS PASTE(DTYPE, _bits)
#define DECODE PASTE(decode_, DTYPE)
#define ENCODE PASTE(encode_, DTYPE)
#define PIECES (VECTOR * BYTES / 16)

typedef BITS NAMED(_bits);

typedef union {
  PACK_OF(BITS) whole;
  BITS part[VECTOR];
  uint word[(VECTOR * BYTES + 3) / 4];
#if PIECES
  uint4 piece[PIECES];
#elif VECTOR * BYTES == 8
  uint2 words;
#endif
} NAMED(_raw);

#if READS == SHIFTED
// The pack that starts `lag` halves into an aligned piece of four. This reads up to four past it.
INLINE NAMED(_raw) NAMED(_shifted)(const __global BITS* p, int lag) {
  uint word[VECTOR / 2 + 2];
  UNROLL
  for (int k = 0; k <= VECTOR / 4; k++) {
    const uint2 piece = read_8_bytes((const __global uint2*)(p - lag) + k, SHARED_READ);
    word[2 * k] = piece.x, word[2 * k + 1] = piece.y;
  }
  UNROLL
  for (int k = 0; k <= VECTOR / 2; k++) word[k] = lag & 2 ? word[k + 1] : word[k];
  NAMED(_raw) raw;
  UNROLL
  for (int k = 0; k < VECTOR / 2; k++) {
    raw.word[k] = as_ulong((uint2)(word[k], word[k + 1])) >> (lag & 1) * 16;
  }
  return raw;
}
#endif

INLINE NAMED(_raw) NAMED(_fetch)(const __global BITS* p, index step, Extent extent) {
  NAMED(_raw) raw;
  bool apart = READS == STRIDED || extent.live < VECTOR;
#if BLOCK_IO
  if (extent.block) {
    const index member = local_id() % SUBGROUP;
    p -= member * VECTOR * step;
    if (READS == ALIGNED) {
      raw.whole = BLOCK_READ(BITS)(p);
      return raw;
    }
    p += member * step;
    step *= SUBGROUP;
    apart = true;
  }
#endif
  if (apart) {
    UNROLL
    for (int k = 0; k < VECTOR; k++) raw.part[k] = p[min(k, extent.live - 1) * step];
  } else if (READS == UNALIGNED) {
    raw.whole = LOAD_PACK(p);
  } else {
#if READS == SHIFTED
    raw = NAMED(_shifted)(p, extent.lag);
#elif PIECES
    UNROLL
    for (int k = 0; k < PIECES; k++) {
      raw.piece[k] = read_16_bytes((const __global uint4*)p + k, SHARED ? SHARED_READ : extent.use);
    }
#elif VECTOR * BYTES == 8
    raw.words = read_8_bytes((const __global uint2*)p, SHARED ? SHARED_READ : extent.use);
#else
    raw.whole = *(const __global PACK_OF(BITS)*)p;
#endif
  }
  return raw;
}

INLINE pack NAMED(_decode)(NAMED(_raw) raw) { return DECODE(raw.whole); }

INLINE real NAMED(_load_one)(const __global BITS* p) {
  return pack_first(DECODE((PACK_OF(BITS))(*p)));
}

INLINE pack NAMED(_load)(const __global BITS* p, index step, Extent extent) {
  if (READS == BROADCAST) return NAMED(_load_one)(p);
  return NAMED(_decode)(NAMED(_fetch)(p, step, extent));
}

INLINE void NAMED(_store)(__global BITS* p, index step, Extent extent, pack value) {
  const NAMED(_raw) raw = {ENCODE(value)};
  bool apart = WRITES == STRIDED || extent.live < VECTOR;
#if BLOCK_IO
  if (extent.block) {
    const index member = local_id() % SUBGROUP;
    p -= member * VECTOR * step;
    if (WRITES == ALIGNED) {
      BLOCK_WRITE(BITS)(p, raw.whole);
      return;
    }
    p += member * step;
    step *= SUBGROUP;
    apart = true;
  }
#endif
  if (apart) {
    UNROLL
    for (int k = 0; k < VECTOR; k++) {
      if (k < extent.live) p[k * step] = raw.part[k];
    }
  } else if (WRITES == UNALIGNED || (IS_CPU && extent.use == CACHED_WRITE)) {
    STORE_PACK(raw.whole, p);
  } else {
#if PIECES
    UNROLL
    for (int k = 0; k < PIECES; k++) write_16_bytes((__global uint4*)p + k, raw.piece[k]);
#elif VECTOR * BYTES == 8
    write_8_bytes((__global uint2*)p, raw.words);
#else
    *(__global PACK_OF(BITS)*)p = raw.whole;
#endif
  }
}

INLINE void NAMED(_store_one)(__global BITS* p, real value) {
  const NAMED(_raw) raw = {ENCODE((pack)value)};
  *p = raw.part[0];
}

INLINE pack NAMED(_round)(pack value) { return DECODE(ENCODE(value)); }

#undef NAMED
#undef BITS
#undef DECODE
#undef ENCODE
#undef PIECES
