// Sub-group operations from cl_khr_subgroups or OpenCL C 3.0. Constant: SUBGROUP.
//
// A kernel cannot ask for a sub-group size here, so the backend checks the one it was built with.

#ifdef cl_khr_subgroups
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#endif

// Reduces each aligned run of `width` work-items, a power of two up to SUBGROUP. Shuffles
// are a separate extension, so a run narrower than the sub-group takes a reduction of its own.
INLINE real subgroup_reduce(real value, const uint width, const int what) {
  real total = 0;
  for (uint run = 0; run < SUBGROUP / width; run++) {
    const bool mine = width == SUBGROUP || get_sub_group_local_id() / width == run;
    const real share = mine ? value : (real)0;
    const real result =
        what == REDUCE_SUM ? sub_group_reduce_add(share) : sub_group_reduce_max(share);
    if (mine) total = result;
  }
  return total;
}

INLINE bool subgroup_any(bool flag) { return sub_group_any(flag); }
