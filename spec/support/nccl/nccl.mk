# A stand-in for NCCL on the simulated machine. init.lua beside this file explains it.

ifneq ($(FLAVOUR),cpu)
NCCL_OBJECTS := $(patsubst %,$(OBJECTS_DIR)/%.o,$(wildcard spec/support/nccl/*.c))

spec-programs: $(BUILD)/nccl/libnccl.so.2

# From the core's sources, as its objects may need a sanitizer that launchers do not have.
$(BUILD)/nccl/libnccl.so.2: $(NCCL_OBJECTS) $(patsubst %,src/core/base/%.c,convert dtype status text)
	@mkdir -p $(@D)
	@echo "link $@"
	@$(CC) $(C_OPTIONS) -O1 -shared -Wl,-soname,$(@F) $(LDFLAGS) -o $@ $^ -ldl -lm

-include $(NCCL_OBJECTS:.o=.d)
endif
