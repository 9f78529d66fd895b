// Sub-group operations from PTX warp instructions. Constant: SUBGROUP, which is 32.

typedef union {
  real whole;
  uint word[sizeof(real) / 4];
} RealWords;

#define DEFINE_SHUFFLE(function, mode)                                      \
  INLINE real function(real value, uint which) {                            \
    RealWords words = {value};                                              \
    UNROLL                                                                  \
    for (int k = 0; k < sizeof(real) / 4; k++) {                            \
      __asm__ volatile("shfl.sync." mode ".b32 %0, %1, %2, 31, 0xffffffff;" \
                       : "=r"(words.word[k])                                \
                       : "r"(words.word[k]), "r"(which));                   \
    }                                                                       \
    return words.whole;                                                     \
  }

DEFINE_SHUFFLE(shuffle_xor, "bfly")
DEFINE_SHUFFLE(shuffle_from, "idx")

// The sum over each aligned run of `width` work-items, a power of two up to SUBGROUP.
INLINE real subgroup_sum(real value, const uint width) {
  UNROLL
  for (uint step = 1; step < SUBGROUP; step *= 2) {
    if (step < width) value += shuffle_xor(value, step);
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
