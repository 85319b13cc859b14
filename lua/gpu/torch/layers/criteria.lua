-- THNN's criteria, on tensors of this module. The arguments are those that nn passes.
-- None waits for the GPU, except where nn is about to read the loss.

local common = require "gpu.torch.layers.common"
local fail = require("gpu.nn.check").fail
local gpu = require "gpu"
local internal = require("gpu.native").internal
local widen = require "gpu.torch.layers.widen"

local layers = {}

---A criterion that is the sum, or the mean, of one term for each element. Its last argument, if it
---has one, is a tensor of weights or a margin.
---@param name string
---@param formulas table<"terms"|"slopes", fun(x: gpu.Tensor, y: gpu.Tensor, margin: any): any>
local function elementwise(name, formulas)
  local function weighted(compute, input, target, setting)
    local weights = gpu.isTensor(setting) and setting or nil
    for what, other in pairs { target = target, weights = weights } do
      if other:nElement() ~= input:nElement() then
        fail("the input has %d elements, and the %s %d", input:nElement(), what, other:nElement())
      end
    end
    local function as_input(other) return widen(other):contiguous():viewAs(input) end
    local values = compute(widen(input), as_input(target), setting)
    return weights and values:cmul(as_input(weights)) or values
  end
  layers[name] = {
    updateOutput = function(input, target, output, average, setting)
      local terms = weighted(formulas.terms, input, target, setting):contiguous():view(-1)
      output:copy(average and terms:mean(1) or terms:sum(1))
    end,
    updateGradInput = function(input, target, gradInput, average, setting)
      local gradient = weighted(formulas.slopes, input, target, setting)
      gradInput:resizeAs(input):copy(average and gradient:div(input:nElement()) or gradient)
    end,
  }
end

elementwise("MSECriterion", {
  terms = function(input, target) return (input - target):pow(2) end,
  slopes = function(input, target) return (input - target):mul(2) end,
})

elementwise("AbsCriterion", {
  terms = function(input, target) return (input - target):abs() end,
  slopes = function(input, target) return input:ge(target):to(input:dtype()):mul(2):csub(1) end,
})

elementwise("SmoothL1Criterion", {
  terms = function(input, target)
    local distance = (input - target):abs()
    return gpu.where(distance:lt(1), gpu.pow(distance, 2):mul(0.5), distance - 0.5)
  end,
  slopes = function(input, target) return (input - target):clamp(-1, 1) end,
})

elementwise("DistKLDivCriterion", {
  terms = function(input, target)
    return gpu.where(target:gt(0), gpu.log(target):csub(input):cmul(target), 0)
  end,
  slopes = function(_, target) return gpu.cmax(target, 0):neg() end,
})

elementwise("MarginCriterion", {
  terms = function(input, target, margin) return (margin - gpu.cmul(input, target)):relu() end,
  slopes = function(input, target, margin)
    return gpu.where(gpu.cmul(input, target):lt(margin), -target, 0)
  end,
})

elementwise("SoftMarginCriterion", {
  terms = function(input, target) return gpu.softplus(gpu.cmul(input, target):neg()) end,
  slopes = function(input, target)
    return gpu.cmul(input, target):neg():sigmoid():cmul(target):neg()
  end,
})

layers.L1Cost = {
  updateOutput = function(input, output) output:copy(gpu.abs(widen(input)):flatten():sum(1)) end,
  updateGradInput = function(input, _, gradInput) gradInput:sign(input) end,
}

local EPSILON = 1e-12

elementwise("BCECriterion", {
  terms = function(input, target)
    local absent = (1 - input):add(EPSILON):log():cmul(1 - target)
    return (input + EPSILON):log():cmul(target):add(absent):neg()
  end,
  slopes = function(input, target)
    return (input - target):cdiv((1 - input):add(EPSILON):cmul(input + EPSILON))
  end,
})

-- An input that is no probability makes the loss NaN, so only then is it looked for.
local sum_entropy = layers.BCECriterion.updateOutput
function layers.BCECriterion.updateOutput(input, target, output, ...)
  sum_entropy(input, target, output, ...)
  local loss = output:item()
  if loss == loss then return end
  local least, most = input:min(), input:max()
  if not (least >= 0 and most <= 1) then
    fail("an input is %g, not between 0 and 1; add an nn.Sigmoid", least >= 0 and most or least)
  end
end

local function check(condition, ...)
  if not condition then fail(...) end
end

---Checks the arguments of a criterion whose target is a class for each sample.
---@param input gpu.Tensor
---@param target gpu.Tensor
---@return gpu.Tensor # the input as samples × classes
local function by_sample(input, target)
  local dimensions = input:dim()
  check(dimensions == 1 or dimensions == 2, "the input has %d dimensions, not 1 or 2", dimensions)
  local samples = dimensions == 2 and input:size(1) or 1
  check(target:dim() == 1, "the target has %d dimensions, not 1", target:dim())
  check(target:size(1) == samples, "there are %d samples and %d targets", samples, target:size(1))
  return dimensions == 1 and input:unsqueeze(1) or input
end

---The same, for a class at each pixel.
---@param input gpu.Tensor
---@param target gpu.Tensor
---@return gpu.Tensor
local function by_pixel(input, target)
  check(input:dim() == 4, "the input has %d dimensions, not 4", input:dim())
  common.checkSizes(target, "the target", input:select(2, 1):size())
  return input
end

---@param weights? gpu.Tensor
---@param scores gpu.Tensor
local function check_weights(weights, scores)
  local count = scores:size(2)
  local weighed = weights and weights:nElement() or count
  check(weighed == count, "there are %d classes and %d weights", count, weighed)
end

---@param name string
---@param arrange fun(input: gpu.Tensor, target: gpu.Tensor): gpu.Tensor
local function negative_likelihood(name, arrange)
  -- Old checkpoints have no `ignored`.
  local function run(pass, input, target, average, weights, ignored)
    local scores = arrange(input, target)
    check_weights(weights, scores)
    return pass(scores, target:to "int64", weights, average, ignored or -100)
  end
  layers[name] = {
    -- The two results lie side by side, so that nn's two reads wait once.
    updateOutput = function(input, target, output, average, weights, total_weight, ignored)
      local sums = run(internal.likelihood, input, target, average, weights, ignored)
      output:set(sums:narrow(1, 1, 1))
      total_weight:set(sums:narrow(1, 2, 1))
    end,
    -- nn has sized and zeroed gradInput.
    updateGradInput = function(_, target, gradInput, average, weights, _, ignored)
      local packed = gradInput:contiguous()
      run(internal.likelihoodBackward, packed, target, average, weights, ignored)
      if not gradInput:isContiguous() then gradInput:copy(packed) end
    end,
  }
end

negative_likelihood("ClassNLLCriterion", by_sample)
negative_likelihood("SpatialClassNLLCriterion", by_pixel)

---How far each wrong class comes within the margin of the right one, and what it is multiplied by.
---@return gpu.Tensor classes, gpu.Tensor shortfalls, gpu.Tensor shares
local function read_margins(input, target, average, weights, margin)
  local batch, listed = widen(by_sample(input, target)), target:to "int64"
  local classes = listed:unsqueeze(2)
  check_weights(weights, batch)
  local shortfalls = (batch - batch:gather(2, classes)):add(margin):relu():scatter(2, classes, 0)
  local shares = weights and widen(weights:index(1, listed)) or batch.new(1):fill(1)
  shares:div(average and batch:nElement() or batch:size(2))
  return classes, shortfalls, shares:view(-1, 1):expandAs(batch)
end

layers.MultiMarginCriterion = {
  updateOutput = function(input, target, output, average, power, weights, margin)
    local _, shortfalls, shares = read_margins(input, target, average, weights, margin)
    output:copy(shortfalls:pow(power):cmul(shares):contiguous():view(-1):sum(1))
  end,
  updateGradInput = function(input, target, gradInput, average, power, weights, margin)
    local classes, shortfalls, shares = read_margins(input, target, average, weights, margin)
    local slopes = (power == 1 and shortfalls:sign() or shortfalls:mul(2)):cmul(shares)
    gradInput:resizeAs(input):copy(slopes:scatter(2, classes, slopes:sum(2):neg()))
  end,
}

return layers
