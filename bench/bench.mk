# make bench   runs every benchmark on GPU 1; BENCHES= picks some, and ARGS= goes to them

BENCHES ?= $(filter-out bench/measure.lua,$(wildcard bench/*.lua))

.PHONY: bench bench-programs

bench: all bench-programs
	@for script in $(BENCHES); do echo; echo "$$script"; $(IN_BUILD) $(LUA) "$$script" $(ARGS) || exit; done

bench-programs: $(BUILD)/context

$(BUILD)/context: bench/context.c
	@mkdir -p $(@D)
	@$(CC) $(C_OPTIONS) $(CFLAGS) $(LDFLAGS) $^ -o $@ $(CUDA_LIBRARIES)
