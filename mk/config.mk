# What to build for: which Lua, whether CUDA, and which GPUs.

LUA ?= luajit
HEADER_FOLDERS := $(addsuffix /$(patsubst luajit,luajit-2.1,$(notdir $(LUA))),/usr/include /usr/local/include)
LUA_INCDIR ?= $(firstword $(wildcard $(HEADER_FOLDERS)) $(HEADER_FOLDERS))
# By the headers, since interpreters of several versions may all be called "lua".
LUA_NAME := $(shell cd "$(LUA_INCDIR)" 2>/dev/null && { test -f luajit.h && echo luajit || \
  sed -n 's/^.define LUA_VERSION_NUM[^0-9]*\(.\)0\(.\)$$/lua\1.\2/p' lua.h; })

GPU_CUDA ?= auto
ifeq ($(filter auto 1 0,$(GPU_CUDA)),)
  $(error GPU_CUDA must be auto, 1 or 0, not '$(GPU_CUDA)')
endif

ifneq ($(GPU_CUDA),0)
  ifneq ($(CUDA_HOME),)
    NVCC_PATH := $(shell command -v "$(CUDA_HOME)/bin/nvcc")
    ifeq ($(NVCC_PATH),)
      $(error CUDA_HOME is '$(CUDA_HOME)', which has no bin/nvcc. Correct it, or set GPU_CUDA=0)
    endif
  else
    NVCC_PATH := $(shell command -v nvcc || command -v /usr/local/cuda/bin/nvcc)
  endif
endif

ifeq ($(NVCC_PATH),)
  ifeq ($(GPU_CUDA),1)
    $(error GPU_CUDA=1, but there is no nvcc on PATH or in /usr/local/cuda. Set CUDA_HOME)
  endif
  FLAVOUR := cpu
  SUMMARY := for the CPU only, as $(if $(filter 0,$(GPU_CUDA)),GPU_CUDA=0 asks,no CUDA toolkit was found (set CUDA_HOME))
else
  NVCC ?= "$(NVCC_PATH)"
  # nvcc ignores CXX, and takes one program: of "ccache g++-12 -m64", g++-12.
  ifeq ($(filter default undefined,$(origin CXX))$(filter -ccbin% --compiler-bindir%,$(NVCCFLAGS)),)
    HOST_COMPILER := $(addprefix -ccbin ,$(lastword $(filter-out -%,$(CXX))))
  endif
  # nvcc knows where its own headers and libraries are, whatever the toolkit's layout.
  toolkit_folder = $(shell "$(NVCC_PATH)" $(HOST_COMPILER) --dryrun -x cu /dev/null 2>&1 | grep ' $(1)=' | \
    grep -o '"-$(2)[^"]*"' | cut -c4- | tr -d '"' | grep -v -e stubs -e cccl | head -n 1)
  CUDA_INCDIR := $(or $(call toolkit_folder,INCLUDES,I),/usr/include)
  CUDA_LIBDIR := $(or $(call toolkit_folder,LIBRARIES,L),/usr/lib)

  ifeq ($(CUDA_ARCH),)
    PRESENT := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | tr -d .)
    KNOWN := $(patsubst sm_%,%,$(shell "$(NVCC_PATH)" --list-gpu-code))
    ARCHS := $(sort $(filter $(KNOWN),$(PRESENT)))
  else
    comma := ,
    ARCHS := $(sort $(subst sm_,,$(subst .,,$(subst $(comma), ,$(subst ;, ,$(CUDA_ARCH))))))
  endif
  # Hopper's matrix instructions exist only in sm_90a.
  ARCHS := $(sort $(patsubst 90,90a,$(or $(ARCHS),80 90)))
  # The driver compiles this for any GPU without machine code. CUDA_PTX= leaves it out.
  CUDA_PTX ?= 75
  GENCODE := $(foreach arch,$(ARCHS),-gencode=arch=compute_$(arch),code=sm_$(arch)) \
             $(foreach arch,$(CUDA_PTX),-gencode=arch=compute_$(arch),code=compute_$(arch))
  # CUDA 12.8 warns that its successor drops the cards before Turing.
  GENCODE += $(if $(filter 5% 6% 70 72,$(ARCHS) $(CUDA_PTX)),-Wno-deprecated-gpu-targets)
  TARGETS := $(addprefix sm_,$(ARCHS)) $(addprefix compute_,$(CUDA_PTX))
  RELEASE := $(shell "$(NVCC_PATH)" --version | sed -n 's/.*release \([0-9.]*\).*/\1/p')
  FLAVOUR := cuda$(RELEASE)-$(subst $() ,-,$(strip $(ARCHS) $(addprefix ptx,$(CUDA_PTX))))
  SUMMARY := with CUDA $(RELEASE) for $(strip $(TARGETS))
endif
