-- Neural networks: functions on tensors, and layers that keep their parameters.
local check = require "gpu.nn.check"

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
