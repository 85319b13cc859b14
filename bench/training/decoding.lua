-- Continues one sequence with GPT-2, greedily. The host reads each token before the next is begun.
local ask_python = require "bench.python"
local config = require("bench.training.configs").gpt2
local generate = require "gpt.generate"
local gpt = require "gpt.model"
local gpu = require "gpu"
local measure = require "bench.measure"
local nn = require "gpu.nn"

local PROMPT, TOKENS = math.ceil(config.n_positions * 3 / 8), math.ceil(config.n_positions / 4)
local WARM_UP = 8

local function run(options)
  local model = nn.to(gpt.new(config), "bfloat16")
  local prompt = gpu.empty(PROMPT, { dtype = "int64" }):random(config.vocab_size):totable()
  local next_token, start = generate(model, prompt, { temperature = 0 }), nil
  for count = 1, WARM_UP + TOKENS do
    next_token()
    if count == WARM_UP then start = measure.clock() end
  end
  local ours = (measure.clock() - start) / TOKENS
  local job = {
    config = config,
    device = gpu.current().kind,
    prompt = prompt,
    warm_up = WARM_UP,
    tokens = TOKENS,
  }
  return {
    work = "GPT-2 decoding, one sequence, bfloat16",
    ours = ours,
    peer = "transformers",
    theirs = not options.alone and ask_python("decoding", job).seconds or nil,
    target = 10,
    notes = ("for each of %d tokens after %d"):format(TOKENS, PROMPT + WARM_UP),
  }
end

return { { name = "decoding", run = run } }
