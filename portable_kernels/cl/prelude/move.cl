// Aligned 16-byte moves in plain OpenCL C.
//
// Constant: STREAMING, which asks a CPU to write past its caches.

// `once` tells that no other work-item will read these bytes.
INLINE uint4 read_16_bytes(const __global uint4* p, const bool once) { return *p; }

INLINE void write_16_bytes(__global uint4* p, uint4 value) {
#if STREAMING && defined(__clang__)
  __builtin_nontemporal_store(value, p);
#else
  *p = value;
#endif
}
