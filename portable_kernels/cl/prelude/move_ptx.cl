// Aligned 16-byte moves as single PTX instructions.
//
// The reads are volatile so that the compiler cannot lift one out of its bounds check.

#define READ_16_BYTES(instruction)                               \
  __asm__ volatile(instruction ".v4.u32 {%0, %1, %2, %3}, [%4];" \
                   : "=r"(a), "=r"(b), "=r"(c), "=r"(d)          \
                   : "l"(p))

INLINE uint4 read_16_bytes(const __global uint4* p, const int use) {
  uint a, b, c, d;
  if (use == SHARED_READ) {
    READ_16_BYTES("ld.global.nc");
  } else if (use == LAST_READ) {
    READ_16_BYTES("ld.global" /*last*/);
  } else {
    READ_16_BYTES("ld.global" /*first*/);
  }
  return (uint4)(a, b, c, d);
}

INLINE void write_16_bytes(__global uint4* p, uint4 value) {
  __asm__ volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};"
                   :
                   : "l"(p), "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
                   : "memory");
}
