// Types and small macros that every kernel uses.
//
// Constants: REAL (float or double), VECTOR (elements in a pack), INDEX (int or long),
// HAS_FP64 (the device has doubles).

#if HAS_FP64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define PASTE_TOKENS(a, b) a##b
#define PASTE(a, b) PASTE_TOKENS(a, b)
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

// An array reaches a kernel as a buffer and the byte offset of its first element.
#define INPUT(name) const __global char *name##_buffer, long name##_offset
#define UNALIASED_INPUT(name) const __global char *restrict name##_buffer, long name##_offset
#define OUTPUT(name) __global char *name##_buffer, long name##_offset
#define START(name, type) ((__global type*)(name##_buffer + name##_offset))

// PACK_OF(float) is float4 when VECTOR is 4, and plain float when it is 1.
#if VECTOR == 1
#define PACK_OF(name) name
#define LOAD_PACK(p) (*(p))
#define STORE_PACK(value, p) (*(p) = (value))
#else
#define PACK_OF(name) PASTE(name, VECTOR)
#define LOAD_PACK(p) PACK_OF(vload)(0, p)
#define STORE_PACK(value, p) PACK_OF(vstore)(value, 0, p)
#endif
#define AS_PACK(type, value) PACK_OF(PASTE(as_, type))(value)
#define CONVERT_PACK(type, value) PACK_OF(PASTE(convert_, type))(value)

typedef REAL real;           // the type of all arithmetic
typedef PACK_OF(REAL) pack;  // what one work-item moves in one access
typedef INDEX index;         // counts elements; 32 bits wherever they suffice

typedef union {
  pack whole;
  real part[VECTOR];
} PackParts;

INLINE real pack_first(pack value) {
  const PackParts parts = {value};
  return parts.part[0];
}

// The sum of a pack's elements, by halves.
INLINE real pack_sum(pack value) {
#if VECTOR == 16
  const PASTE(REAL, 8) eight = value.lo + value.hi;
#elif VECTOR == 8
  const pack eight = value;
#endif
#if VECTOR >= 8
  const PASTE(REAL, 4) four = eight.lo + eight.hi;
#elif VECTOR == 4
  const pack four = value;
#endif
#if VECTOR >= 4
  const PASTE(REAL, 2) two = four.lo + four.hi;
#elif VECTOR == 2
  const pack two = value;
#endif
#if VECTOR >= 2
  return two.x + two.y;
#else
  return value;
#endif
}
