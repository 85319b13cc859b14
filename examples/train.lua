-- Trains a 784-512-10 network on Fashion-MNIST. Under a launcher the result does not depend on how
-- many ranks there are, beyond rounding.
package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local nn = require "gpu.nn"
local optim = require "gpu.optim"

require("classifier").train {
  name = "train.lua",
  description = "Trains a small network on Fashion-MNIST.",
  epochs = 8,
  batch = 128,
  rate = 0.05,
  model = function() return nn.Sequential { nn.Linear(784, 512), nn.relu, nn.Linear(512, 10) } end,
  optimizer = function(model) return optim.sgd(model, { momentum = 0.9 }) end,
}
