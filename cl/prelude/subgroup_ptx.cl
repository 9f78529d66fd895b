// Sub-group operations from PTX warp instructions. Constant: SUBGROUP, which is 32.

INLINE uint __attribute__((overloadable)) shuffle_xor(uint value, uint step) {
  uint other;
  __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, 0xffffffff;"
                   : "=r"(other)
                   : "r"(value), "r"(step));
  return other;
}

INLINE float __attribute__((overloadable)) shuffle_xor(float value, uint step) {
  return as_float(shuffle_xor(as_uint(value), step));
}

#if HAS_FP64
INLINE double __attribute__((overloadable)) shuffle_xor(double value, uint step) {
  const uint2 words = as_uint2(value);
  return as_double((uint2)(shuffle_xor(words.x, step), shuffle_xor(words.y, step)));
}
#endif

// Reduces each aligned run of `width` work-items, a power of two up to SUBGROUP.
INLINE real subgroup_reduce(real value, const uint width, const int what) {
  UNROLL
  for (uint step = 1; step < SUBGROUP; step *= 2) {
    if (step < width) value = reduce_pair(value, shuffle_xor(value, step), what);
  }
  return value;
}

INLINE bool subgroup_any(bool flag) {
  uint votes;
  __asm__ volatile(
      "{ .reg .pred vote; setp.ne.u32 vote, %1, 0; vote.sync.ballot.b32 %0, vote, 0xffffffff; }"
      : "=r"(votes)
      : "r"((uint)flag));
  return votes != 0;
}
