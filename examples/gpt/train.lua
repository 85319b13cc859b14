-- Teaches a model to predict each next token of a text. Under mpiexec, srun or torchrun the ranks
-- share each batch.
local gpt = require "gpt.model"
local gpu = require "gpu"
local nn = require "gpu.nn"
local optim = require "gpu.optim"
local training = require "training"

local WARM_UP = 0.05 -- the share of the steps over which the rate rises, before it falls to 0

---@param model table
---@param windows gpu.Tensor rows of tokens
---@return gpu.Tensor
local function loss_of(model, windows)
  local length = windows:size(2) - 1
  return nn.crossEntropy(
    gpt.forward(model, windows:narrow(2, 1, length)),
    windows:narrow(2, 2, length)
  )
end

---@param parser table
---@param options table gpt.lua's
---@param model table
---@param description string of the model
---@param tokens gpu.Tensor
return function(parser, options, model, description, tokens)
  local group = require("gpu.distributed").init()
  local steps, batch, leads = options.steps, options.batch, group.rank == 1
  local first, share = training.share(parser, batch, group)
  local windows, dtype =
    tokens:unfold(1, options.length + 1, 1), options.bfloat16 and "bfloat16" or "float32"
  local optimizer = optim.adamw(model, {
    beta2 = 0.95,
    weightDecay = 0.1,
    decays = function(_, tensor) return tensor:dim() > 1 end,
  })
  local text = ("%d tokens that sum to %.0f"):format(tokens:size(1), tokens:sum())
  local settings = "%s, %s, text of %s, steps %d, batch %d, length %d, rate %g, seed %d"
  local done, save = training.resume(parser, {
    path = options.checkpoint,
    settings = settings:format(
      description,
      dtype,
      text,
      steps,
      batch,
      options.length,
      options.rate,
      options.seed
    ),
    model = model,
    optimizer = optimizer,
    group = group,
  })

  -- The ranks' gradients add up to that of the whole batch's mean.
  local gradient = gpu.grad(function(_, rows) return loss_of(model, rows) * (share / batch) end)
  local step = gpu.compile(function()
    local starts = tokens.new(batch):random(1, windows:size(1)):narrow(1, first, share)
    local grads, loss = gpu.autocast(dtype, gradient, model, windows:index(1, starts))
    optim.clipNorm(group:allReduce(grads), 1)
    optimizer:step(grads)
    return loss
  end)

  local last = math.min(options.stopAfter or steps, steps)
  while done < last do
    local count, total = math.min(options.saveEvery, last - done), gpu.zeros(1)
    local label = ("steps to %d/%d"):format(done + count, steps)
    local seconds = gpu.time(function()
      for i = 1, count do
        local rising = math.min(1, (done + i) / (WARM_UP * steps))
        optimizer.learningRate = options.rate * rising * (1 - (done + i - 1) / steps)
        total:add(step())
        if leads then training.progress(label, i, count) end
      end
    end)
    local loss = group:allReduce(total):item() / count
    if loss ~= loss then
      error("the loss is NaN, so these steps were not saved. Lower --rate", 0)
    end
    if leads then io.stderr:write(("loss %.4f in %.2f s\n"):format(loss, seconds)) end
    done = done + count
    save(done)
  end
  if not leads then return end

  local spread = gpu.linspace(1, windows:size(1), 4, { dtype = "float64" }):long()
  print(
    ("loss %.6f on %d examples across the text"):format(
      loss_of(model, windows:index(1, spread)):item(),
      spread:size(1)
    )
  )
end
