-- THNN's criteria, on tensors of this module. The arguments are those that nn passes.

local gpu = require "gpu"
local widen = require "gpu.torch.layers.widen"

local layers = {}

---A criterion that is the sum, or the mean, of one term for each element.
---@param name string
---@param formulas table<"terms"|"slopes", fun(input: gpu.Tensor, target: gpu.Tensor): gpu.Tensor>
local function elementwise(name, formulas)
  local function weighted(compute, input, target, weights)
    for what, other in pairs { target = target, weights = weights } do
      if other:nElement() ~= input:nElement() then
        local problem = "nn.%s: the input has %d elements, and the %s %d"
        error(problem:format(name, input:nElement(), what, other:nElement()), 0)
      end
    end
    local values = compute(widen(input), widen(target))
    return weights and values:cmul(widen(weights)) or values
  end
  layers[name] = {
    updateOutput = function(input, target, output, average, weights)
      local sum = weighted(formulas.terms, input, target, weights):sum()
      output:fill(average and sum / input:nElement() or sum)
    end,
    updateGradInput = function(input, target, gradInput, average, weights)
      local gradient = weighted(formulas.slopes, input, target, weights)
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

---@param condition boolean
---@param problem string
local function check(condition, problem, ...)
  if not condition then error("nn.ClassNLLCriterion: " .. problem:format(...), 0) end
end

---@param tensor gpu.Tensor
---@return gpu.Tensor
local function as_batch(tensor)
  local dimensions = tensor:dim()
  check(dimensions == 1 or dimensions == 2, "the input has %d dimensions, not 1 or 2", dimensions)
  return dimensions == 1 and tensor:view(1, -1) or tensor
end

---Each sample's class and weight, as columns. An ignored sample points at class 1, with no weight.
---Weights that are all 1 are left out, which spares most calls several kernels.
---@param batch gpu.Tensor
---@param target gpu.Tensor
---@param weights? gpu.Tensor
---@param ignore_index? integer nil in old checkpoints
---@return gpu.Tensor classes, gpu.Tensor? shares, number total
local function read_targets(batch, target, weights, ignore_index)
  local samples, count = batch:size(1), batch:size(2)
  check(target:dim() == 1, "the target has %d dimensions, not 1", target:dim())
  check(target:size(1) == samples, "there are %d samples and %d targets", samples, target:size(1))
  local weighed = weights and weights:nElement() or count
  check(weighed == count, "there are %d classes and %d weights", count, weighed)

  local column, ignored = target:view(samples, 1), ignore_index or -100
  if not weights and column:min() > ignored then return column:to "int64", nil, samples end
  local counted = column:ne(ignored)
  local classes = gpu.where(counted, column, 1):to "int64"
  local shares = counted:to(batch:dtype() == "float64" and "float64" or "float32")
  if weights then shares:cmul(widen(weights:index(1, classes:view(-1)))) end
  return classes, shares, shares:sum()
end

layers.ClassNLLCriterion = {
  updateOutput = function(input, target, output, average, weights, total_weight, ignore_index)
    local batch = as_batch(input)
    local classes, shares, total = read_targets(batch, target, weights, ignore_index)
    local picked = batch:gather(2, classes)
    total_weight:fill(total)
    if not shares then return output:neg((average and picked:mean(1) or picked:sum(1))[1]) end
    -- An ignored sample may hold an infinity, which a weight of 0 would not remove.
    local loss = -gpu.where(shares:ne(0), widen(picked), 0):dot(shares)
    output:fill(average and total ~= 0 and loss / total or loss)
  end,
  -- nn has sized and zeroed gradInput.
  updateGradInput = function(input, target, gradInput, average, weights, _, ignore_index)
    local classes, shares, total = read_targets(as_batch(input), target, weights, ignore_index)
    if total <= 0 then return end
    local slope = average and -1 / total or -1
    as_batch(gradInput):scatter(2, classes, shares and shares:mul(slope):to(input:dtype()) or slope)
  end,
}

return layers
