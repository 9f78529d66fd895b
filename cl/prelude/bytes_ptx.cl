// The conversions of bytes.cl, a 32-bit word at a time. They need compute capability 8.9 and VECTOR
// of 4 or more.

#define DEFINE_BYTES(function, instructions)                             \
  INLINE PACK_OF(uchar) function(PACK_OF(float) value) {                 \
    const Floats floats = {value};                                       \
    union {                                                              \
      PACK_OF(uchar) whole;                                              \
      uint word[VECTOR / 4];                                             \
    } bytes;                                                             \
    UNROLL                                                               \
    for (int k = 0; k < VECTOR / 4; k++) {                               \
      const float* const four = floats.part + 4 * k;                     \
      __asm__("{" instructions "}"                                       \
              : "=r"(bytes.word[k])                                      \
              : "f"(four[0]), "f"(four[1]), "f"(four[2]), "f"(four[3])); \
    }                                                                    \
    return bytes.whole;                                                  \
  }

DEFINE_BYTES(lowest_bytes,
             ".reg .b32 lo, hi; prmt.b32 lo, %1, %2, 0x40; prmt.b32 hi, %3, %4, 0x40;"
             "prmt.b32 %0, lo, hi, 0x5410;")
DEFINE_BYTES(narrow_float8,
             ".reg .b16 lo, hi; cvt.rn.satfinite.e4m3x2.f32 lo, %2, %1;"
             "cvt.rn.satfinite.e4m3x2.f32 hi, %4, %3; mov.b32 %0, {lo, hi};")

INLINE PACK_OF(uchar) narrow_int8(PACK_OF(float) value) { return lowest_bytes(value + 0x1.8p23f); }
