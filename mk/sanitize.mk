# make specs SANITIZE=1 LUA=lua5.4   runs the specs under the address, leak and undefined-behaviour
# sanitizers. LuaJIT will not do: the leak checker cannot see into its allocator.

ifneq ($(SANITIZE),)
SANITIZERS := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
$(OBJECTS) $(BUILD)/host $(BUILD)/embed: CFLAGS := -O1 -g -fno-omit-frame-pointer $(SANITIZERS)
$(MODULE): LIBRARIES += $(SANITIZERS)

# The last option avoids a crash of GCC 12's leak checker in libraries with thread-local data.
export ASAN_OPTIONS := quarantine_size_mb=32:allocator_may_return_null=1:protect_shadow_gap=0:verify_asan_link_order=0
ASAN_OPTIONS := $(ASAN_OPTIONS):intercept_tls_get_addr=0
export LSAN_OPTIONS := print_suppressions=0:suppressions="$(CURDIR)/spec/support/known_leaks.txt"

# Unlike LD_PRELOAD, a patched copy of the interpreter leaves shells and launchers alone.
SPEC_LUA := "$(CURDIR)/$(BUILD)/lua"
spec-programs: $(BUILD)/lua

$(BUILD)/lua: mk/sanitize.mk
	@mkdir -p $(@D)
	@patchelf --add-needed $(shell $(CC) -print-file-name=libasan.so) --output $@ "$$(command -v $(LUA))"
endif

# make memcheck   runs under compute-sanitizer the specs that use a real GPU, and the processes that
# they start. Some make CUDA calls fail on purpose. Of NCCL's, it leaves out those that race a
# timeout. A backtrace of the host would be taken at every launch.
.PHONY: memcheck
memcheck: all spec-programs
	@$(IN_BUILD) SANITIZE=1 GPU_REQUIRED=1 compute-sanitizer --error-exitcode 1 --report-api-errors no \
	  --target-processes all --max-connections 64 --show-backtrace device --kernel-name-exclude kns=nccl \
	  $(LUA) spec/support/run.lua --filter "on GPU" --filter "real NCCL.*#memcheck" $(SPECS)
