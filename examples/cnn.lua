-- Trains a small residual network on Fashion-MNIST. Under a launcher each rank normalizes its own
-- part of a batch.
package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local classifier = require "classifier"
local gpu = require "gpu"
local nn = require "gpu.nn"
local optim = require "gpu.optim"

local SIDE, SHIFT = 28, 2

local function convolution(inputs, outputs)
  return nn.Sequential {
    nn.Conv2d(inputs, outputs, 3, { padding = 1, bias = false }),
    nn.BatchNorm(outputs),
    nn.relu,
  }
end

local Residual = { __call = function(self, x) return x + self.body(x) end }

--- Widens the images, halves their sides, and adds what two more convolutions make of that.
local function stage(inputs, outputs)
  local body = nn.Sequential { convolution(outputs, outputs), convolution(outputs, outputs) }
  return nn.Sequential {
    convolution(inputs, outputs),
    function(x) return nn.maxPool2d(x, 2) end,
    setmetatable({ body = body }, Residual),
  }
end

local function network()
  return nn.Sequential {
    function(rows) return rows:view(-1, 1, SIDE, SIDE) end,
    convolution(1, 32),
    stage(32, 64),
    stage(64, 128),
    function(x) return nn.avgPool2d(x, SIDE / 4):flatten(2) end,
    nn.Linear(128, 10),
  }
end

--- A row for each way to shift and mirror an image: where its pixels are in the padded original.
local function list_crops()
  local padded = SIDE + 2 * SHIFT
  local positions = gpu.range(1, padded * padded):long():view(padded, padded)
  local shifted = positions:unfold(1, SIDE, 1):unfold(2, SIDE, 1)
  return gpu.cat(shifted, shifted:flip(4), 1):view(-1, SIDE * SIDE)
end

local crops

local function shift_and_mirror(rows)
  crops = crops or list_crops()
  local border = { [2] = { SHIFT, SHIFT }, [3] = { SHIFT, SHIFT } }
  local padded = rows:view(-1, SIDE, SIDE):pad(border, classifier.BLACK):flatten(2)
  local chosen = gpu.empty(rows:size(1), { dtype = "int64" }):random(1, crops:size(1))
  return padded:gather(2, crops:index(1, chosen))
end

classifier.train {
  name = "cnn.lua",
  description = "Trains a small residual network on Fashion-MNIST.",
  epochs = 15,
  batch = 256,
  rate = 0.25,
  warmup = 0.15,
  model = network,
  optimizer = function(model)
    return optim.sgd(model, { momentum = 0.9, nesterov = true, weightDecay = 5e-4 })
  end,
  augment = shift_and_mirror,
  autocast = true,
}
