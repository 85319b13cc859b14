-- Trains GPTs beside eager PyTorch, from the same weights and batches: time, memory and losses.
package.path = "examples/?.lua;" .. package.path
local ask_python = require "bench.python"
local gpt = require "gpt.model"
local gpu = require "gpu"
local measure = require "bench.measure"
local nn = require "gpu.nn"
local optim = require "gpu.optim"

local GPT2 = { vocab_size = 50257, n_positions = 1024, n_embd = 768, n_head = 12, n_layer = 12 }
local SMALL = { vocab_size = 65, n_positions = 64, n_embd = 128, n_head = 4, n_layer = 4 }
local CASES = {
  { name = "small", config = SMALL, batch = 12, target = 3 },
  { name = "gpt2-float32", config = GPT2, batch = 8, target = 1.8 },
  { name = "gpt2-bfloat16", config = GPT2, batch = 8, autocast = "bfloat16", target = 1 },
}
local RATE, WARM_UP = 3e-4, 3

local parser = require "argparse"("bench/training.lua", "Trains GPTs beside PyTorch.")
parser:argument("filter", "Only the cases whose names contain this.", "")
parser:option("--device", "A GPU, or cpu.", "1")
parser:option("--steps", "The steps of each run.", "50"):convert(tonumber)
parser:flag("--alone", "Without PyTorch.")
local options = parser:parse()
if options.steps <= WARM_UP then parser:error("--steps must be above " .. WARM_UP) end
local device = gpu.use(options.device)

--- Steps × batch × (length + 1) tokens: windows of real text, so that the loss falls.
local function draw_batches(case)
  local file = assert(io.open("docs/tensors.md", "rb"))
  local text = gpu.tensor({ file:read "*a":byte(1, 4000) }, { dtype = "int64" })
  file:close()
  local windows = text:fmod(case.config.vocab_size):add(1):unfold(1, case.config.n_positions + 1, 1)
  return windows:index(1, text.new(options.steps, case.batch):random(1, windows:size(1)))
end

---@return { seconds: number, peak: number, losses: number[] }
local function train(case, model, batches)
  local optimizer, length = optim.adamw(model, { learningRate = RATE }), case.config.n_positions
  local function loss_of(weights, tokens)
    return nn.crossEntropy(
      gpt.forward(weights, tokens:narrow(2, 1, length)),
      tokens:narrow(2, 2, length)
    )
  end
  local gradient = gpu.grad(
    not case.autocast and loss_of
      or function(...) return gpu.autocast(case.autocast, loss_of, ...) end
  )
  local losses, start = {}, nil
  collectgarbage()
  gpu.resetPeak()
  for step = 1, options.steps do
    if step == WARM_UP + 1 then
      gpu.synchronize()
      start = measure.clock()
    end
    local gradients
    gradients, losses[step] = gradient(model, batches[step])
    optimizer:step(gradients)
  end
  gpu.synchronize()
  local seconds = (measure.clock() - start) / (options.steps - WARM_UP)
  return { seconds = seconds, peak = gpu.memory().peak, losses = gpu.cat(losses):totable() }
end

local function train_peer(case, model, batches)
  local tensors, paths = nn.state(model), {}
  tensors.batches = batches
  for name, tensor in pairs(tensors) do
    paths[name] = os.tmpname()
    gpu.save(paths[name], tensor, { format = "npy" })
  end
  local reply = ask_python("training", {
    paths = paths,
    device = device.kind,
    config = case.config,
    autocast = case.autocast,
    rate = RATE,
    warm_up = WARM_UP,
  })
  for _, path in pairs(paths) do
    os.remove(path)
  end
  return reply
end

print(("%s, %d steps. Each pair is ours, then PyTorch's."):format(device.name, options.steps))
print "| case | ms a step | ratio | target | peak GiB | first loss | last loss | largest gap |"
print "| --- | --- | --- | --- | --- | --- | --- | --- |"
for _, case in ipairs(CASES) do
  if case.name:find(options.filter, 1, true) then
    gpu.manualSeed(1)
    local model, batches = gpt.new(case.config), draw_batches(case)
    local peer = not options.alone and train_peer(case, model, batches)
    local ours, gap = train(case, model, batches), 0
    peer = peer or { seconds = 0 / 0, peak = 0 / 0, losses = {} }
    for step, loss in ipairs(ours.losses) do
      local distance = math.abs(loss - (peer.losses[step] or 0 / 0))
      gap = (distance > gap or distance ~= distance) and distance or gap
    end
    print(
      ("| %s | %.2f, %.2f | %.2f | %g | %.2f, %.2f | %.4f | %.4f, %.4f | %.1e |"):format(
        case.name,
        ours.seconds * 1e3,
        peer.seconds * 1e3,
        peer.seconds / ours.seconds,
        case.target,
        ours.peak / 2 ^ 30,
        peer.peak / 2 ^ 30,
        ours.losses[1],
        ours.losses[options.steps],
        peer.losses[options.steps] or 0 / 0,
        gap
      )
    )
  end
  collectgarbage()
  gpu.trim()
end
