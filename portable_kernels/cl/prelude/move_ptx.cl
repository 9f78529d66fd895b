// Aligned 16-byte moves as single PTX instructions.
//
// The reads are volatile so that the compiler cannot lift one out of its bounds check.

// `once` tells that no other work-item will read these bytes. They then stay out of the L1 cache,
// which keeps the weights.
INLINE uint4 read_16_bytes(const __global uint4* p, const bool once) {
  uint a, b, c, d;
  if (once) {
    __asm__ volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                 : "l"(p));
  } else {
    __asm__ volatile("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                 : "l"(p));
  }
  return (uint4)(a, b, c, d);
}

INLINE void write_16_bytes(__global uint4* p, uint4 value) {
  __asm__ volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(p), "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
               : "memory");
}
