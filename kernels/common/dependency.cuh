// A kernel's side of a dependent launch. NVRTC compiles this too.
#pragma once

// Programmatic dependent launch (PDL): every kernel that `launch_dependent` starts calls this
// before it touches global memory. It must read what others write by plain loads, since `__ldg` and
// `const __restrict__` ones may be moved above this.
__device__ inline void grid_dependency_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\ngriddepcontrol.launch_dependents;" ::: "memory");
#endif
}
