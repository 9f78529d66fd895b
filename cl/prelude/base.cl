// Types and small macros that every kernel uses.
//
// Constants: REAL (float or double), VECTOR (elements in a pack), INDEX (int or long),
// HAS_FP64 (the device has doubles).

#if HAS_FP64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

// Kernels write fma() where they want it. Given leave to fuse, Intel's CPU compiler also regroups
// the sums around a product, and (p * s + d) - p * s then loses the rounding that it measures.
#pragma OPENCL FP_CONTRACT OFF

#define PASTE_TOKENS(a, b) a##b
#define PASTE(a, b) PASTE_TOKENS(a, b)
#ifdef UNOPTIMISED
#define INLINE static
#else
#define INLINE static inline __attribute__((always_inline))
#endif
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

// An array reaches a kernel as a buffer and the byte offset of its first element.
#define INPUT(name) const __global char *name##_buffer, long name##_offset
#define UNALIASED_INPUT(name) const __global char* restrict name##_buffer, long name##_offset
#define OUTPUT(name) __global char *name##_buffer, long name##_offset
#define START(name, type) ((__global type*)(name##_buffer + name##_offset))

// What becomes of the bytes that a load brings in, as a hint for the caches.
#define PLAIN_READ 0   // nothing is known
#define LAST_READ 1    // they should make room for bytes that await a second read
#define SHARED_READ 2  // many work-groups read them, and none writes them
// And of the bytes of a store.
#define CACHED_WRITE 3  // they go through a CPU's caches even if the program is STREAMING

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

// What a reduction finds.
#define REDUCE_SUM 0
#define REDUCE_MAX 1

INLINE real reduce_pair(real a, real b, const int what) {
  return what == REDUCE_SUM ? a + b : fmax(a, b);
}

// Reduces a pack's elements by halves.
INLINE real pack_reduce(pack value, const int what) {
  PackParts parts = {value};
  UNROLL
  for (int half_size = VECTOR / 2; half_size > 0; half_size /= 2) {
    UNROLL
    for (int k = 0; k < VECTOR / 2; k++) {
      if (k < half_size)
        parts.part[k] = reduce_pair(parts.part[k], parts.part[k + half_size], what);
    }
  }
  return parts.part[0];
}

INLINE real pack_sum(pack value) { return pack_reduce(value, REDUCE_SUM); }
