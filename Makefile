# make            build the module; never installs system packages
# make demo       install what is missing, build, and run a checked product
# make test       install what is missing, build, and run the specs (SPECS= picks some)
# make lint       run the formatter, the linters and the type checker
# make bench      run the benchmarks
# make rock       pack a source rock
# make install    what `luarocks make` calls
#
# GPU_CUDA=auto|1|0, CUDA_HOME, CUDA_ARCH, CXX, LUA and LUA_INCDIR are described in docs/install.md.

MAKEFLAGS += --no-print-directory $(if $(filter 0,$(MAKELEVEL)),-j$(shell nproc))
.DELETE_ON_ERROR:
.DEFAULT_GOAL := all
include mk/config.mk

# Only the binding depends on the Lua version, and no kernel on the sanitizers.
KERNELS_DIR := build/$(FLAVOUR)
OBJECTS_DIR := $(KERNELS_DIR)$(if $(SANITIZE),-sanitized)
BUILD := $(OBJECTS_DIR)/$(LUA_NAME)
MODULE := $(BUILD)/gpu/native.so

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wno-missing-field-initializers $(if $(WERROR),-Werror)
# Integer tensors wrap on overflow, and products are fused only where the source says so.
# -fopenmp-simd reads `#pragma omp simd` alone, and links nothing.
C_OPTIONS := -std=c11 -D_GNU_SOURCE -fPIC -fvisibility=hidden -pthread -fwrapv -ffp-contract=off \
             -fno-math-errno -fno-plt $(WARNINGS) -Wstrict-prototypes \
             -Werror=implicit-function-declaration -fopenmp-simd -Isrc -I.
# On x86 GCC clears a plan with `rep stos`, which is slow to start: a quarter of a small call's time.
TUNING := $(shell $(CC) -mstringop-strategy=libcall -Werror -E - </dev/null >/dev/null 2>&1 && \
            echo -mstringop-strategy=libcall)
LIBRARIES := -pthread -ldl -lm

SOURCES := $(wildcard src/core/*/*.c src/cpu/*.c)
ifeq ($(FLAVOUR),cpu)
  SOURCES += $(wildcard src/cuda/absent.c)
else
  SOURCES += $(filter-out src/cuda/absent.c,$(wildcard src/cuda/*.c src/cuda/*/*.c src/cuda/*/*/*.c))
  KERNELS := $(wildcard kernels/*.cu kernels/*/*.cu)
  C_OPTIONS += -isystem "$(CUDA_INCDIR)" -DCUDA_TARGETS='"$(strip $(TARGETS))"' \
               -DCUDA_INCLUDE_FOLDER='"$(CUDA_INCDIR)"'
  # RUNPATH, unlike RPATH, gives way to LD_LIBRARY_PATH.
  CUDA_LIBRARIES := -L"$(CUDA_LIBDIR)" -Wl,--enable-new-dtags,-rpath,"$(CUDA_LIBDIR)" -lcudart
  LIBRARIES += $(CUDA_LIBRARIES) -lstdc++
endif
NVCC_OPTIONS := -std=c++17 -O3 $(HOST_COMPILER) $(GENCODE) -Isrc -I. -Xcompiler -fPIC,-fvisibility=hidden,-Wall \
                $(if $(WERROR),--Werror=all-warnings -Xcompiler=-Werror)

OBJECTS := $(KERNELS:%=$(KERNELS_DIR)/%.o) $(SOURCES:%=$(OBJECTS_DIR)/%.o) \
           $(patsubst %,$(BUILD)/%.o,$(wildcard src/binding/*.c))

# Runs a command against this build, not an installed one.
IN_BUILD := LUA_PATH="$(CURDIR)/lua/?.lua;$(CURDIR)/lua/?/init.lua;$(CURDIR)/?.lua;$(CURDIR)/?/init.lua;$${LUA_PATH:-;}" \
            LUA_CPATH="$(CURDIR)/$(BUILD)/?.so;$${LUA_CPATH:-;}" GPU_BUILD="$(CURDIR)/$(BUILD)"
SPEC_LUA := $(LUA)

.PHONY: all demo run-demo test spec-programs specs env install rock clean

all: $(MODULE)
	@echo "gpu: built $(SUMMARY)"

# -z nodelete: lua_close unloads modules before the last finalisers have run.
$(MODULE): $(OBJECTS)
	@mkdir -p $(@D)
	@echo "link $@"
	@$(CC) -shared -Wl,-z,nodelete $(LDFLAGS) -o $@ $^ $(LIBRARIES)

$(BUILD)/src/binding/%.c.o: src/binding/%.c
	$(if $(LUA_NAME),,$(error $(LUA_INCDIR) has no lua.h. Install the headers of $(LUA), or set LUA_INCDIR))
	@mkdir -p $(@D)
	@echo "cc   $<"
	@$(CC) $(C_OPTIONS) $(TUNING) -isystem "$(LUA_INCDIR)" $(CFLAGS) -MMD -MP -c $< -o $@

$(OBJECTS_DIR)/src/cpu/%.c.o: C_OPTIONS += -ftree-vectorize -fno-trapping-math
$(OBJECTS_DIR)/src/cpu/generate.c.o: C_OPTIONS += -fpeel-loops
# Tracking the variables of their many loops would double the time that these take to compile.
$(patsubst %,$(OBJECTS_DIR)/src/cpu/%.c.o,convert formulas lanes): CFLAGS := $(CFLAGS:-g=-g1)
# It holds these headers' text, for NVRTC.
$(OBJECTS_DIR)/src/cuda/jit/fused_compiler.c.o: $(wildcard kernels/map/*.cuh kernels/common/*.cuh src/core/*/*.h)
$(OBJECTS_DIR)/%.c.o: %.c
	@mkdir -p $(@D)
	@echo "cc   $<"
	@$(CC) $(C_OPTIONS) $(TUNING) $(CFLAGS) -MMD -MP -c $< -o $@

# Products are fused only where the source says so, as on the CPU, so that a graph's fused kernels
# give the same bits.
$(KERNELS_DIR)/kernels/map/%.cu.o: NVCC_OPTIONS += --fmad=false
$(KERNELS_DIR)/kernels/matmul/%.cu.o: NVCC_OPTIONS += --fmad=false

$(KERNELS_DIR)/%.cu.o: %.cu
	@mkdir -p $(@D)
	@echo "nvcc $<"
	@$(NVCC) $(NVCC_OPTIONS) $(NVCCFLAGS) -MMD -MP -MF $(@:.o=.d) -c $< -o $@

# The second make sees the headers that the set-up has just installed.
demo:
	@scripts/install-packages build
	@$(MAKE) run-demo

run-demo: all
	@$(IN_BUILD) $(LUA) examples/demo.lua

test:
	@scripts/install-packages build test
	@$(MAKE) specs

specs: all spec-programs
	@$(IN_BUILD) $(SPEC_LUA) spec/support/run.lua $(SPECS)

# eval "$(make env)" points a shell at this build.
env:
	@$(IN_BUILD) sh -c 'export -p' | grep -E ' (LUA_PATH|LUA_CPATH|GPU_BUILD)='

install: all
	$(if $(and $(LIBDIR),$(LUADIR)),,$(error Install with `luarocks make`, or set LIBDIR and LUADIR))
	install -D $(MODULE) "$(LIBDIR)/gpu/native.so"
	mkdir -p "$(LUADIR)"
	cp -R lua/gpu "$(LUADIR)"

# A source rock of the last commit.
rock:
	@mkdir -p build
	@sed 's|git+file://\.|git+file://$(CURDIR)|' gpu-scm-1.rockspec >build/gpu-scm-1.rockspec
	luarocks pack build/gpu-scm-1.rockspec

clean:
	rm -rf build

# Each of these builds the programs of its own folder; specs' programs join `spec-programs`.
include mk/lint.mk mk/portability.mk mk/sanitize.mk
include $(wildcard bench/*.mk examples/*/*.mk spec/support/*/*.mk)
-include $(OBJECTS:.o=.d)
