-- THNN's criteria, on tensors of this module. The arguments are those that nn passes.

local gpu = require "gpu"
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
        local problem = "nn.%s: the input has %d elements, and the %s %d"
        error(problem:format(name, input:nElement(), what, other:nElement()), 0)
      end
    end
    local function as_input(other) return widen(other):contiguous():viewAs(input) end
    local values = compute(widen(input), as_input(target), setting)
    return weights and values:cmul(as_input(weights)) or values
  end
  layers[name] = {
    updateOutput = function(input, target, output, average, setting)
      local sum = weighted(formulas.terms, input, target, setting):sum()
      output:fill(average and sum / input:nElement() or sum)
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

local EPSILON = 1e-12

elementwise("BCECriterion", {
  terms = function(input, target)
    local least, most = input:min(), input:max()
    if not (least >= 0 and most <= 1) then
      local problem = "nn.BCECriterion: an input is %g, not between 0 and 1; add an nn.Sigmoid"
      error(problem:format(least >= 0 and most or least), 0)
    end
    local absent = (1 - input):add(EPSILON):log():cmul(1 - target)
    return (input + EPSILON):log():cmul(target):add(absent):neg()
  end,
  slopes = function(input, target)
    return (input - target):cdiv((1 - input):add(EPSILON):cmul(input + EPSILON))
  end,
})

---@param tensor gpu.Tensor
---@return gpu.Tensor
local function as_batch(tensor) return tensor:dim() == 1 and tensor:view(1, -1) or tensor end

---Checks the arguments of a criterion whose target is a class for each sample.
---@param name string
---@param input gpu.Tensor
---@param target gpu.Tensor
---@param weights? gpu.Tensor
---@return gpu.Tensor # the target as a column
local function class_column(name, input, target, weights)
  local function check(condition, problem, ...)
    if not condition then error(("nn.%s: " .. problem):format(name, ...), 0) end
  end
  local dimensions = input:dim()
  check(dimensions == 1 or dimensions == 2, "the input has %d dimensions, not 1 or 2", dimensions)
  local samples, count = dimensions == 2 and input:size(1) or 1, input:size(dimensions)
  check(target:dim() == 1, "the target has %d dimensions, not 1", target:dim())
  check(target:size(1) == samples, "there are %d samples and %d targets", samples, target:size(1))
  local weighed = weights and weights:nElement() or count
  check(weighed == count, "there are %d classes and %d weights", count, weighed)
  return target:view(samples, 1)
end

---Each sample's class and weight, as columns. An ignored sample points at class 1, with no weight.
---Weights that are all 1 are left out, which spares most calls several kernels.
---@param input gpu.Tensor
---@param target gpu.Tensor
---@param weights? gpu.Tensor
---@param ignore_index? integer nil in old checkpoints
---@return gpu.Tensor classes, gpu.Tensor? shares, number total
local function read_targets(input, target, weights, ignore_index)
  local column = class_column("ClassNLLCriterion", input, target, weights)
  local ignored = ignore_index or -100
  local is_plain = not weights and column:cpu():min() > ignored -- one wait, and no kernel
  if is_plain then return column:to "int64", nil, column:size(1) end
  local counted = column:ne(ignored)
  local classes = gpu.where(counted, column, 1):to "int64"
  local shares = counted:to(input:dtype() == "float64" and "float64" or "float32")
  if weights then shares:cmul(widen(weights:index(1, classes:view(-1)))) end
  return classes, shares, shares:sum()
end

layers.ClassNLLCriterion = {
  updateOutput = function(input, target, output, average, weights, total_weight, ignore_index)
    local classes, shares, total = read_targets(input, target, weights, ignore_index)
    local picked = as_batch(input):gather(2, classes)
    total_weight:fill(total)
    if not shares then return output:neg((average and picked:mean(1) or picked:sum(1))[1]) end
    -- An ignored sample may hold an infinity, which a weight of 0 would not remove.
    local loss = -gpu.where(shares:ne(0), widen(picked), 0):dot(shares)
    output:fill(average and total ~= 0 and loss / total or loss)
  end,
  -- nn has sized and zeroed gradInput.
  updateGradInput = function(input, target, gradInput, average, weights, _, ignore_index)
    local classes, shares, total = read_targets(input, target, weights, ignore_index)
    if total <= 0 then return end
    local slope = average and -1 / total or -1
    as_batch(gradInput):scatter(2, classes, shares and shares:mul(slope):to(input:dtype()) or slope)
  end,
}

---How far each wrong class comes within the margin of the right one, and what it is multiplied by.
---@return gpu.Tensor classes, gpu.Tensor shortfalls, gpu.Tensor shares
local function read_margins(input, target, average, weights, margin)
  local classes = class_column("MultiMarginCriterion", input, target, weights):to "int64"
  local batch = widen(as_batch(input))
  local shortfalls = (batch - batch:gather(2, classes)):add(margin):relu():scatter(2, classes, 0)
  local shares = weights and widen(weights:index(1, classes:view(-1))) or batch.new(1):fill(1)
  shares:div(average and batch:nElement() or batch:size(2))
  return classes, shortfalls, shares:view(-1, 1):expandAs(batch)
end

layers.MultiMarginCriterion = {
  updateOutput = function(input, target, output, average, power, weights, margin)
    local _, shortfalls, shares = read_margins(input, target, average, weights, margin)
    output:fill(shortfalls:pow(power):dot(shares))
  end,
  updateGradInput = function(input, target, gradInput, average, power, weights, margin)
    local classes, shortfalls, shares = read_margins(input, target, average, weights, margin)
    local slopes = (power == 1 and shortfalls:sign() or shortfalls:mul(2)):cmul(shares)
    gradInput:resizeAs(input):copy(slopes:scatter(2, classes, slopes:sum(2):neg()))
  end,
}

return layers
