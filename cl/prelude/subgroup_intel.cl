// Sub-group operations from cl_intel_subgroups. Constant: SUBGROUP.

#pragma OPENCL EXTENSION cl_intel_subgroups : enable

// Reduces each aligned run of `width` work-items, a power of two up to SUBGROUP.
INLINE real subgroup_reduce(real value, const uint width, const int what) {
  if (width == SUBGROUP)
    return what == REDUCE_SUM ? sub_group_reduce_add(value) : sub_group_reduce_max(value);
  UNROLL
  for (uint step = 1; step < SUBGROUP; step *= 2) {
    if (step < width) value = reduce_pair(value, intel_sub_group_shuffle_xor(value, step), what);
  }
  return value;
}

INLINE bool subgroup_any(bool flag) { return sub_group_any(flag); }
