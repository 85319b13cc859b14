# The formatter, the linters and the type checker. `make tidy FILES=a.c` checks some files only.

project_files = $(shell git ls-files --cached --others --exclude-standard $(1))
FILES ?= $(if $(filter cpu,$(FLAVOUR)),$(filter-out src/cuda/%,$(call project_files,'src/*.c')),$(call project_files,'*.c'))
LUA_FILES = $(call project_files,'*.lua' 'bin/*' ':!spec/cases')

.PHONY: lint format format-check layers tidy tidy-kernels luacheck shellcheck flake8 types

lint: format-check layers tidy tidy-kernels luacheck shellcheck flake8 types

format:
	@clang-format -i $(call project_files,'*.c' '*.h' '*.cu' '*.cuh')
	@stylua $(LUA_FILES)

format-check:
	@clang-format --dry-run --Werror $(call project_files,'*.c' '*.h' '*.cu' '*.cuh')
	@stylua --check $(LUA_FILES)

layers:
	@scripts/check-layers

# One file a run: clang-tidy 14 reports false va_list errors in every file after the first.
tidy:
	@printf '%s\n' $(FILES) | xargs -P "$$(nproc)" -I{} clang-tidy --quiet {} -- \
	  $(C_OPTIONS) -Iinclude -isystem "$(LUA_INCDIR)" -fno-caret-diagnostics

# Only a recent clang can read CUDA 13's headers.
KERNEL_TIDY ?= clang-tidy-22
tidy-kernels:
	@printf '%s\n' $(KERNELS) | xargs -r -P "$$(nproc)" -I{} $(KERNEL_TIDY) --quiet {} -- \
	  -x cuda --cuda-host-only -nocudalib --cuda-path="$(NVCC_PATH:/bin/nvcc=)" -std=c++17 -Isrc -I. \
	  -isystem "$(CUDA_INCDIR)/cccl" -Wno-unknown-cuda-version -fno-caret-diagnostics --sysroot=/ \
	  --target="$$(gcc -dumpmachine)" --gcc-install-dir="$$(dirname "$$(gcc -print-libgcc-file-name)")"

luacheck:
	@luacheck --quiet --no-color . $(wildcard bin/*) *.rockspec

shellcheck:
	@shellcheck $(wildcard scripts/* .ci/run)

flake8:
	@flake8 --max-line-length 100 $(call project_files,'*.py')

types:
	@lua-language-server --check lua --configpath "$(CURDIR)/.luarc.json" --checklevel Warning \
	  --logpath build/luals --metapath build/luals/meta
