# Quick checks that the code would still build on the oldest systems that docs/install.md names.
#
# make check-glibc SYSROOT=...     against the headers of glibc 2.28 (RHEL 8)
# make check-maxwell NVCC_12=...   for compute capability 5.2, with the nvcc of CUDA 12.9

.PHONY: check-glibc check-maxwell

check-glibc:
	@printf '%s\n' $(SOURCES) $(wildcard src/binding/*.c) | xargs -P "$$(nproc)" -n 16 \
	  $(CC) --sysroot="$(or $(SYSROOT),$(error Set SYSROOT))" -fsyntax-only $(C_OPTIONS) -isystem "$(LUA_INCDIR)"

# Unoptimised, but through ptxas, which is what refuses an instruction that is too new.
check-maxwell:
	@mkdir -p build/maxwell
	@printf '%s\n' $(wildcard kernels/*.cu kernels/*/*.cu) | xargs -P "$$(nproc)" -n 1 \
	  "$(or $(NVCC_12),$(error Set NVCC_12))" -std=c++17 -Isrc -I. --Ofast-compile=max -arch=sm_52 \
	  -Wno-deprecated-gpu-targets -cubin --output-directory build/maxwell
