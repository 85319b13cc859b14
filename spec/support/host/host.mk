# Builds host.c, the embedding program of the specs.
# make races   runs the specs of embedding under ThreadSanitizer

HOST := spec/support/host/host.c
SANITIZED_DIR := $(BUILD)/races
SANITIZED := $(patsubst %,$(SANITIZED_DIR)/%.o,$(HOST) $(filter %.c,$(SOURCES)) $(wildcard src/binding/*.c))

.PHONY: races

spec-programs: $(BUILD)/host

$(BUILD)/host: $(HOST) include/gpu.h $(MODULE)
	@echo "cc   $<"
	@$(CC) $(C_OPTIONS) $(HOST_OPTIONS) $(CFLAGS) $(LDFLAGS) $< -o $@ \
	  $(LINK_MODULE) $(LUA_LIBRARY) $(CUDA_LIBRARIES)

$(SANITIZED_DIR)/%.c.o: %.c
	@mkdir -p $(@D)
	@echo "cc   $<"
	@$(CC) $(C_OPTIONS) $(HOST_OPTIONS) -O1 -g -fsanitize=thread -MMD -MP -c $< -o $@

$(SANITIZED_DIR)/host: $(SANITIZED) $(filter %.cu.o,$(OBJECTS))
	@echo "link $@"
	@$(CC) -fsanitize=thread $^ -o $@ $(LUA_LIBRARY) $(LIBRARIES)

# The sanitizer cannot place its shadow memory where a kernel randomises addresses widely. Real GPUs
# are hidden, since it cannot see the driver's own locks.
races: $(SANITIZED_DIR)/host all spec-programs
	@$(IN_BUILD) GPU_HOST="$(CURDIR)/$<" CUDA_VISIBLE_DEVICES= GPU_REQUIRED=0 \
	  setarch -R $(LUA) spec/support/run.lua spec/runtime/embedding_spec.lua

-include $(SANITIZED:.o=.d)
