# The choice of product kernel as a program, so that specs can ask about GPUs that are not here.
spec-programs: $(BUILD)/matmul-choice

$(BUILD)/matmul-choice: spec/support/choice/main.c $(wildcard $(addprefix src/cuda/ops/matmul/,choice.[ch] estimates.[ch])) kernels/matmul/tiling.h
	@mkdir -p $(@D)
	@echo "cc   $<"
	@$(CC) $(C_OPTIONS) $(CFLAGS) $(filter %.c,$^) -o $@ -lm
