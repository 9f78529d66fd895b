// The logistic function, of which SiLU is made.

INLINE pack sigmoid(pack x) { return 1 / (1 + exp(-x)); }
