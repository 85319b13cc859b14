-- Trains a model to classify Fashion-MNIST. Under a launcher the ranks share each batch.
local dataset = require "fashion_mnist"
local gpu = require "gpu"
local nn = require "gpu.nn"
local training = require "training"

local classifier = { BLACK = -0.286 } -- pixels go from here to 1 more, and have a mean of 0

local TEST_BATCH = 1000

---@class classifier.Recipe
---@field name string
---@field description string
---@field epochs integer this and the next two are the options' defaults
---@field batch integer
---@field rate number
---@field model fun(): gpu.Layer from rows of 784 pixels to 10 scores
---@field optimizer fun(model: gpu.Layer): gpu.Optimizer
---@field warmup? number the share of the steps over which the rate rises, before it falls to 0
---@field augment? fun(images: gpu.Tensor): gpu.Tensor varies a training batch
---@field autocast? boolean use bfloat16 where the GPU has it

---@param recipe classifier.Recipe
---@return table parser, table options
local function parse(recipe)
  local parser = require "argparse"(recipe.name, recipe.description)
  parser:option("--epochs", "Passes over the data.", tostring(recipe.epochs), training.count)
  parser:option("--steps", "Batches in an epoch, if not all.", nil, training.count)
  parser:option("--stopAfter", "Stop after this epoch, to resume later.", nil, training.count)
  training.add_options(parser, { batch = recipe.batch, rate = recipe.rate })
  return parser, dataset.add_options(parser):parse()
end

---@param part "train"|"t10k"
---@param folder string
---@return gpu.Tensor images, gpu.Tensor labels
local function load(part, folder)
  return dataset.images(part, folder):float():div(255):add(classifier.BLACK),
    dataset.labels(part, folder):view(-1)
end

---@return number # the percentage of the images that are classified right
local function accuracy(model, dtype, images, labels)
  nn.training(model, false)
  local right, count = 0, labels:size(1)
  for first = 1, count, TEST_BATCH do
    local length = math.min(TEST_BATCH, count - first + 1)
    local scores = gpu.autocast(dtype, function() return model(images:narrow(1, first, length)) end)
    right = right + scores:argmax(2):view(-1):eq(labels:narrow(1, first, length)):sum()
  end
  nn.training(model, true)
  return 100 * right / count
end

--- A fingerprint of the trained weights, for comparing runs.
---@return number
local function norm(model)
  local norms = {}
  for name, tensor in pairs(nn.state(model)) do
    if name:find "weight$" or name:find "bias$" then norms[#norms + 1] = tensor:double():norm() end
  end
  table.sort(norms) -- `pairs` has no fixed order
  return gpu.tensor(norms, { dtype = "float64" }):norm()
end

---@param recipe classifier.Recipe
function classifier.train(recipe)
  local parser, options = parse(recipe)
  local device, batch, epochs = gpu.use(options.useDevice), options.batch, options.epochs
  local group = require("gpu.distributed").init()
  local first, share = training.share(parser, batch, group)
  local has_bfloat16 = (tonumber(device.capability) or 0) >= 8
  local dtype = recipe.autocast and has_bfloat16 and "bfloat16" or "float32"

  local images, labels = load("train", options.folder)
  local test_images, test_labels = load("t10k", options.folder)
  local steps = math.min(options.steps or math.huge, math.floor(images:size(1) / batch))
  if steps == 0 then parser:error(("the data has fewer than %d images"):format(batch)) end

  gpu.manualSeed(options.seed)
  local model = recipe.model()
  local optimizer = recipe.optimizer(model)
  local settings = "%s, epochs %d, steps %d, batch %d, rate %g, seed %d"
  local finished, save = training.resume(parser, {
    path = options.checkpoint,
    settings = settings:format(recipe.name, epochs, steps, batch, options.rate, options.seed),
    model = model,
    optimizer = optimizer,
    group = group,
  })

  -- The ranks' gradients add up to that of the whole batch's mean.
  local gradient = gpu.grad(
    function(_, x, y) return nn.crossEntropy(model(x), y) * (share / batch) end
  )
  local step = gpu.compile(function(chosen)
    local x = images:index(1, chosen)
    x = recipe.augment and recipe.augment(x) or x
    local grads = gpu.autocast(dtype, gradient, model, x, labels:index(1, chosen))
    optimizer:step(group:allReduce(grads))
  end)
  local function rate_at(number)
    local total = epochs * steps
    local rising = number / math.max(1, (recipe.warmup or 0) * total)
    return options.rate * math.min(1, rising) * (1 - (number - 1) / total)
  end

  local leads, score = group.rank == 1, nil
  for epoch = finished + 1, math.min(options.stopAfter or math.huge, epochs) do
    local order, label = gpu.randperm(images:size(1)), ("epoch %d/%d"):format(epoch, epochs)
    local seconds = gpu.time(function()
      for i = 1, steps do
        optimizer.learningRate = rate_at((epoch - 1) * steps + i)
        step(order:narrow(1, (i - 1) * batch + first, share))
        if leads then training.progress(label, i, steps) end
      end
    end)
    if leads then
      score = accuracy(model, dtype, test_images, test_labels)
      io.stderr:write(("%.2f%% in %.2f s\n"):format(score, seconds))
    end
    save(epoch)
  end
  if not leads then return end

  print(
    ("test accuracy %.2f%%, parameter norm %.9f, on %d × %s"):format(
      score or accuracy(model, dtype, test_images, test_labels),
      norm(model),
      group.size,
      device.name
    )
  )
end

return classifier
