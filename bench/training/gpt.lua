-- Trains GPTs, ours and PyTorch's from the same weights and batches: time, memory and losses.
local ask_python = require "bench.python"
local configs = require "bench.training.configs"
local gpt = require "gpt.model"
local gpu = require "gpu"
local measure = require "bench.measure"
local nn = require "gpu.nn"
local optim = require "gpu.optim"

local RATE, WARM_UP, FIRST_STEP_TARGET = 3e-4, 3, 5
local PEERS = { compile = "torch.compile", graph = "PyTorch's CUDA graph", eager = "eager PyTorch" }
local MODELS =
  { gpt2 = { title = "GPT-2", batch = 8 }, small = { title = "Small GPT", batch = 12 } }

-- The first is the one whose first step counts, since nothing has been loaded before it.
local CASES = {
  { model = "gpt2", dtype = "bfloat16", mode = "compile", target = 1, times_first = true },
  { model = "gpt2", dtype = "float32", mode = "compile", target = 2.2 },
  { model = "small", dtype = "float32", mode = "graph", target = 1.5 },
  { model = "gpt2", dtype = "bfloat16", mode = "eager", target = 1 },
  { model = "gpt2", dtype = "float32", mode = "eager", target = 1.8 },
  { model = "small", dtype = "float32", mode = "eager", target = 3 },
}

--- Steps × batch × (length + 1) tokens: windows of real text, so that the loss falls.
local function draw_batches(config, steps, batch)
  local file = assert(io.open("docs/tensors.md", "rb"))
  local text = gpu.tensor({ file:read "*a":byte(1, 4000) }, { dtype = "int64" })
  file:close()
  local windows = text:fmod(config.vocab_size):add(1):unfold(1, config.n_positions + 1, 1)
  return windows:index(1, text.new(steps, batch):random(1, windows:size(1)))
end

local function clock()
  gpu.synchronize()
  return measure.clock()
end

---@return { seconds: number, first: number, peak: number, losses: number[] }
local function train(case, model, batches)
  local optimizer, length = optim.adamw(model, { learningRate = RATE }), model.config.n_positions
  local gradient = gpu.grad(function(weights, tokens)
    local logits = gpt.forward(weights, tokens:narrow(2, 1, length))
    return nn.crossEntropy(logits, tokens:narrow(2, 2, length))
  end)
  local function step(tokens)
    local grads, loss
    if case.dtype == "float32" then
      grads, loss = gradient(model, tokens)
    else
      grads, loss = gpu.autocast(case.dtype, gradient, model, tokens)
    end
    optimizer:step(grads)
    return loss
  end
  local call = case.mode == "eager" and step or gpu.compile(step)
  collectgarbage()
  gpu.resetPeak()
  local losses, start, first = {}, clock(), nil
  for number = 1, batches:size(1) do
    if number == 2 then first = clock() - start end
    if number == WARM_UP + 1 then start = clock() end
    losses[number] = call(batches[number])
  end
  local seconds = (clock() - start) / (#losses - WARM_UP)
  return {
    seconds = seconds,
    first = first,
    peak = gpu.memory().peak,
    losses = gpu.cat(losses):totable(),
  }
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
    device = gpu.current().kind,
    config = model.config,
    autocast = case.dtype ~= "float32" and case.dtype or nil,
    mode = case.mode,
    rate = RATE,
    warm_up = WARM_UP,
  })
  for _, path in pairs(paths) do
    os.remove(path)
  end
  return reply
end

local function summary(run)
  return ("peak %.2f GiB, last loss %.4f"):format(run.peak / 2 ^ 30, run.losses[#run.losses])
end

local function notes_on(ours, theirs)
  if not theirs then return summary(ours) end
  local gap = 0
  for step, loss in ipairs(ours.losses) do
    local distance = math.abs(loss - (theirs.losses[step] or 0 / 0))
    gap = (distance > gap or distance ~= distance) and distance or gap
  end
  return ("%s; its %s; largest gap %.1e"):format(summary(ours), summary(theirs), gap)
end

for _, case in ipairs(CASES) do
  local manner = case.mode == "eager" and "eager" or "compiled"
  case.name = ("%s-%s-%s"):format(case.model, case.dtype, manner)
  function case.run(options)
    local model, about = gpt.new(configs[case.model]), MODELS[case.model]
    local batches = draw_batches(model.config, options.steps, about.batch)
    local theirs = not options.alone and train_peer(case, model, batches) or nil
    local ours = train(case, model, batches)
    return {
      work = ("%s, %d × %d, %s, %s"):format(
        about.title,
        about.batch,
        model.config.n_positions,
        case.dtype,
        manner
      ),
      ours = ours.seconds,
      peer = PEERS[case.mode],
      theirs = theirs and theirs.seconds,
      target = case.target,
      notes = notes_on(ours, theirs),
    },
      case.times_first and {
        work = "Its first step, with an empty cache",
        ours = ours.first,
        peer = PEERS[case.mode],
        theirs = theirs and theirs.first,
        target = FIRST_STEP_TARGET,
      } or nil
  end
end

return CASES
