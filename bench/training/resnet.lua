-- Trains ResNet-50 on one batch of random images, which are batch × channels × height × width.
local ask_python = require "bench.python"
local gpu = require "gpu"
local measure = require "bench.measure"
local nn = require "gpu.nn"
local optim = require "gpu.optim"

local BATCH, SIDE, CLASSES, WARM_UP = 64, 224, 1000, 3
local SGD = { learningRate = 0.01, momentum = 0.9, weightDecay = 1e-4 }

local function unit(inputs, outputs, size, stride)
  local options = { stride = stride, padding = (size - 1) / 2, bias = false }
  return nn.Sequential { nn.Conv2d(inputs, outputs, size, options), nn.BatchNorm(outputs) }
end

local function resnet50()
  local blocks, inputs = {}, 64
  for stage, count in ipairs { 3, 4, 6, 3 } do
    for nth = 1, count do
      local width, stride = 32 * 2 ^ stage, nth == 1 and stage > 1 and 2 or 1
      blocks[#blocks + 1] = {
        residual = nn.Sequential {
          unit(inputs, width, 1, 1),
          nn.relu,
          unit(width, width, 3, stride),
          nn.relu,
          unit(width, 4 * width, 1, 1),
        },
        shortcut = nth == 1 and unit(inputs, 4 * width, 1, stride) or nil,
      }
      inputs = 4 * width
    end
  end
  return { stem = unit(3, 64, 7, 2), blocks = blocks, head = nn.Linear(inputs, CLASSES) }
end

local function loss_of(model, x, labels)
  x = nn.maxPool2d(nn.relu(model.stem(x)), 3, { stride = 2, padding = 1 })
  for _, block in ipairs(model.blocks) do
    x = nn.relu(block.residual(x) + (block.shortcut and block.shortcut(x) or x))
  end
  return nn.crossEntropy(model.head(nn.adaptiveAvgPool2d(x, 1):flatten(2)), labels)
end

---@return { seconds: number, peak: number }
local function train(autocast, steps)
  local model, gradient = resnet50(), gpu.grad(loss_of)
  local optimizer = optim.sgd(model, SGD)
  local step = gpu.compile(function(...)
    local grads = autocast and gpu.autocast(autocast, gradient, model, ...) or gradient(model, ...)
    optimizer:step(grads)
  end)
  local images = gpu.randn(BATCH, 3, SIDE, SIDE)
  local labels = gpu.empty(BATCH, { dtype = "int64" }):random(CLASSES)
  local function time(count)
    local start = measure.clock()
    for _ = 1, count do
      step(images, labels)
    end
    gpu.synchronize()
    return (measure.clock() - start) / count
  end
  collectgarbage()
  gpu.resetPeak()
  time(WARM_UP)
  return { seconds = time(steps - WARM_UP), peak = gpu.memory().peak }
end

local function case(dtype, target)
  local autocast = dtype ~= "float32" and dtype or nil
  local function run(options)
    local job = {
      device = gpu.current().kind,
      batch = BATCH,
      autocast = autocast,
      sgd = { lr = SGD.learningRate, momentum = SGD.momentum, weight_decay = SGD.weightDecay },
      warm_up = WARM_UP,
      steps = options.steps - WARM_UP,
    }
    local theirs = not options.alone and ask_python("resnet", job) or nil
    local ours = train(autocast, options.steps)
    return {
      work = ("ResNet-50, %d × %d², %s, compiled"):format(BATCH, SIDE, dtype),
      ours = ours.seconds,
      peer = autocast and "eager PyTorch, channels last" or "eager PyTorch",
      theirs = theirs and theirs.seconds,
      target = target,
      notes = ("peak %.2f GiB"):format(ours.peak / 2 ^ 30)
        .. (theirs and ("; its peak %.2f GiB"):format(theirs.peak / 2 ^ 30) or ""),
    }
  end
  return { name = "resnet-" .. dtype, run = run }
end

return { case("float32", 1.5), case("bfloat16", 1.2) }
