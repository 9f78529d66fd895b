// Programmatic dependent launch, from compute capability 9.0 on. Through CUDA, a plan's next kernel
// starts while this one's last work-groups run, and makes its own preparations.

// Every work-item calls this before it writes global memory, or reads what the plan has written.
INLINE void await_earlier_launch(void) {
  __asm__ volatile("griddepcontrol.wait;" : : : "memory");
  __asm__ volatile("griddepcontrol.launch_dependents;");
}

// The compilers may move a load through a restricted pointer to before that call.
#undef UNALIASED_INPUT
#define UNALIASED_INPUT INPUT
