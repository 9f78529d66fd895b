// How each dtype's bits become a pack and back, and the vocabulary of array.cl.

#define float16_bits ushort
#define bfloat16_bits ushort
#define float32_bits uint
#define float64_bits ulong

#define decode_float16(bits) CONVERT_PACK(REAL, widen_float16(bits))
#define decode_bfloat16(bits) CONVERT_PACK(REAL, widen_bfloat16(bits))
#define decode_float32(bits) CONVERT_PACK(REAL, AS_PACK(float, bits))
#define encode_float16(value) narrow_float16(CONVERT_PACK(float, value))
#define encode_bfloat16(value) narrow_bfloat16(CONVERT_PACK(float, value))
#define encode_float32(value) AS_PACK(uint, CONVERT_PACK(float, value))

// The types of one byte are only written.
#define int8_bits uchar
#define float8_e4m3fn_bits uchar
#define decode_int8(bits) 0
#define decode_float8_e4m3fn(bits) 0
#define encode_int8(value) narrow_int8(CONVERT_PACK(float, value))
#define encode_float8_e4m3fn(value) narrow_float8(CONVERT_PACK(float, value))

#if HAS_FP64
#define decode_float64(bits) CONVERT_PACK(REAL, AS_PACK(double, bits))
#define encode_float64(value) AS_PACK(ulong, CONVERT_PACK(double, value))
#else
// NumPy makes float64 weights by default, so a device without doubles reads them with integers.
INLINE pack decode_float64(PACK_OF(ulong) bits) {
  const ulong one = 1UL << 52;
  const PACK_OF(int) exponent = CONVERT_PACK(int, (bits >> 52) & 0x7ffUL);
  const pack fraction = CONVERT_PACK(float, bits&(one - 1));
  const pack finite = ldexp(CONVERT_PACK(float, (bits & (one - 1)) | one), exponent - 1075);
  const pack size = (exponent == 0x7ff && fraction != 0) ? (pack)NAN : finite;
  return CONVERT_PACK(int, bits >> 63) != 0 ? -size : size;
}
#define encode_float64(value) 0  // only weights are float64 here, and they are never written
#endif

// How an array's packs lie in memory.
#define ALIGNED 0    // consecutive, at a multiple of the pack's size or of 16 bytes
#define UNALIGNED 1  // consecutive
#define STRIDED 2    // any distance apart, zero included
#define SHIFTED 3    // consecutive SHARED halves, read as the aligned pieces of 8 bytes around them
#define BROADCAST 4  // all at one address

// Which elements an access covers.
typedef struct {
  int live;    // the first `live` elements of the pack exist; the rest repeat the last of them
  bool block;  // the sub-group's packs are consecutive and all exist, so they move as one block
  int use;     // PLAIN_READ, LAST_READ or CACHED_WRITE
  int lag;     // if SHIFTED, how many elements of the first piece come before the pack
} Extent;
