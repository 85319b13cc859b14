-- The sizes of the GPTs.
return {
  gpt2 = { vocab_size = 50257, n_positions = 1024, n_embd = 768, n_head = 12, n_layer = 12 },
  small = { vocab_size = 65, n_positions = 64, n_embd = 128, n_head = 4, n_layer = 4 },
}
