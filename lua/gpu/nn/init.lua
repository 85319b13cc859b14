-- Neural networks, gathered from a file for each family.
local check = require "gpu.nn.check"

--- Neural networks: functions on tensors, and layers that keep their parameters.
---@class gpu.nn
local nn = {}

for _, home in ipairs {
  "activations",
  "attention",
  "convolution",
  "dense",
  "losses",
  "model",
  "norms",
  "pooling",
  "recurrent",
} do
  for name, fn in pairs(require("gpu.nn." .. home)) do
    nn[name] = check.titled("nn." .. name, fn)
  end
end

return nn
