// Launches run one after the other, so a kernel has nothing to await. See overlap_ptx.cl.

INLINE void await_earlier_launch(void) {}
