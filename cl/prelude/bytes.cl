// Conversions from packs of floats to the two types of one byte. Both round to nearest, ties to
// even. A value must lie within the type's range, or be NaN.

// Adding 1.5 * 2^23 leaves a float's nearest whole number in its lowest bits.
INLINE PACK_OF(uchar) narrow_int8(PACK_OF(float) value) {
  return CONVERT_PACK(uchar, AS_PACK(uint, value + 0x1.8p23f));
}

// This type has an exponent of four bits with a bias of 7, and below 2^-6 steps of 2^-9.
INLINE PACK_OF(uchar) narrow_float8(PACK_OF(float) value) {
  const PACK_OF(float) size = fabs(value);
  const PACK_OF(uint) bits = AS_PACK(uint, size), not_a_number = 0x7fu;
  const PACK_OF(uint) normal = ((bits + 0x7ffffu + ((bits >> 20) & 1u)) >> 20) - (120u << 3);
  const PACK_OF(uint) small = AS_PACK(uint, size + 0x1p14f);
  const PACK_OF(uint) code = size < 0x1p-6f ? small : size == size ? normal : not_a_number;
  return CONVERT_PACK(uchar, code | ((AS_PACK(uint, value) >> 24) & 0x80u));
}
