-- Checks gradients against finite differences, in float64.
local assert = require "luassert"
local gpu = require "gpu"
local support = require "spec.support"

local autograd = {}

function autograd.tensor(values) return gpu.tensor(values, { dtype = "float64" }) end

-- Values between `low` and `high` that are all different, and far apart for a finite difference.
function autograd.spread(sizes, low, high)
  local tensor = gpu.empty(sizes, { dtype = "float64" })
  local count = tensor:nElement()
  tensor:copy(gpu.randperm(count)):csub(gpu.rand(sizes, { dtype = "float64" }):mul(0.6):add(0.2))
  return tensor:mul((high - low) / count):add(low)
end

-- A loss that weighs each element differently. Outside gpu.grad a result may be a number.
local function weighed(result)
  if type(result) == "number" then return result * math.sin(1) end
  local weights = gpu.range(1, result:nElement(), { dtype = "float64", device = result:device() })
  return weights:sin():dot(result:double())
end

-- Compares the gradient of `fn(inputs...)` with central differences along random directions.
function autograd.check(fn, inputs, label, tolerance)
  local STEP = 1e-6
  local function loss(values) return weighed((fn(support.unpack(values)))) end
  local before = {}
  for i, input in ipairs(inputs) do
    before[i] = input:clone()
  end
  local gradients, value = gpu.grad(loss)(inputs)
  support.same(loss(inputs), value:item(), 1e-12, label .. ": the value")
  for i, input in ipairs(inputs) do
    assert.is_true(input:equal(before[i]), label .. ": an input has changed")
    assert.same(input:size(), gradients[i]:size(), label)
    local direction = gpu.randn(input:size(), { dtype = "float64" })
    input:add(STEP, direction)
    local above = loss(inputs)
    input:add(-2 * STEP, direction)
    local slope = (above - loss(inputs)) / (2 * STEP)
    input:copy(before[i])
    support.same(
      slope,
      gradients[i]:dot(direction),
      tolerance or 1e-6,
      ("%s: the slope for input %d"):format(label, i)
    )
  end
end

return autograd
