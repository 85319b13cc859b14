-- Activations. Each is an elementwise operation, whose gradient gpu.grad knows.
local check = require "gpu.nn.check"
local gpu = require "gpu"

---@class gpu.nn
local nn = {}

--- x above 0, and 0 elsewhere.
---@param x gpu.Tensor
---@return gpu.Tensor
function nn.relu(x) return gpu.relu(check.tensor(x, "the input")) end

local FORMS = { "erf", "tanh" }

--- The Gaussian error linear unit, x·Φ(x).
---@param x gpu.Tensor
---@param form? "erf"|"tanh" the exact function, or GPT-2's approximation
---@return gpu.Tensor
function nn.gelu(x, form)
  local gelu = check.choice(form, "the form", FORMS) == "tanh" and gpu.geluTanh or gpu.gelu
  return gelu(check.tensor(x, "the input"))
end

--- x·sigmoid(x).
---@param x gpu.Tensor
---@return gpu.Tensor
function nn.silu(x) return gpu.silu(check.tensor(x, "the input")) end

--- x above 0, and slope·x elsewhere.
---@param x gpu.Tensor
---@param slope? number 0.01
---@return gpu.Tensor
function nn.leakyRelu(x, slope)
  return gpu.leakyRelu(
    check.tensor(x, "the input"),
    slope == nil and 0.01 or check.number(slope, "the slope")
  )
end

--- log(1 + exp(x)).
---@param x gpu.Tensor
---@return gpu.Tensor
function nn.softplus(x) return gpu.softplus(check.tensor(x, "the input")) end

return nn
