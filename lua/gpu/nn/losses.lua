-- Losses. Each is a mean, as one float32, or as one float64 for such inputs.
local check = require "gpu.nn.check"
local gpu = require "gpu"
local internal = require("gpu.native").internal
local tape = require "gpu.autograd.tape"
local tree = require "gpu.tree"

---@class gpu.nn
local nn = {}

local cross_entropy = tape.operation(function(logits, targets, weight, smoothing, ignored)
  local loss, statistics = internal.crossEntropy(logits, targets, weight, smoothing, ignored)
  return loss, logits, targets, weight, smoothing, ignored, statistics
end, function(g, _, logits, targets, weight, smoothing, ignored, statistics)
  local is_spent = internal.isLastView(logits)
  return internal.crossEntropyBackward(
    logits,
    targets,
    weight,
    smoothing,
    ignored,
    g,
    statistics,
    is_spent
  )
end)

---@class gpu.CrossEntropyOptions
---@field ignore? integer a target that marks rows to leave out; -100
---@field smoothing? number the share of each target that is spread over all classes; 0
---@field weight? gpu.Tensor of each class

local ENTROPY_OPTIONS = { "ignore", "smoothing", "weight" }

--- The mean cross-entropy between the softmax of the logits and the target classes.
---@param logits gpu.Tensor whose last dimension is the classes
---@param targets gpu.Tensor class numbers from 1, with the other dimensions
---@param options? gpu.CrossEntropyOptions
---@return gpu.Tensor
function nn.crossEntropy(logits, targets, options)
  options = check.options(options, ENTROPY_OPTIONS)
  if tape.tracks(options.weight) then
    check.fail "option 'weight' has no gradient, but is trained. Use nn.freeze or :detach()"
  end
  return cross_entropy(
    check.tensor(logits, "the logits"),
    check.tensor(targets, "the targets"),
    options.weight,
    check.number_option(options, "smoothing", 0, 0, 1),
    options.ignore == nil and -100 or options.ignore
  )
end

---@param tensor gpu.Tensor
---@return string # its sizes, but those of 1
local function squeezed(tensor) return (("x" .. check.shape(tensor)):gsub("x1%f[%D]", "")) end

--- The two as vectors, wide enough to sum. Broadcasting would compare each with all the others.
---@param x any
---@param y any
---@param what string
---@return gpu.Tensor x, gpu.Tensor y
local function paired(x, y, what)
  check.floating(x, what)
  if not check.tensor(y, "the targets"):isSameSizeAs(x) and squeezed(x) ~= squeezed(y) then
    check.fail("%s are %s, but the targets are %s", what, check.shape(x), check.shape(y))
  end
  local dtype, count = x:dtype() == "float64" and "float64" or "float32", x:nElement()
  if y:elementSize() == 2 or not tree.floating(y) then y = y:to(dtype) end
  return x:to(dtype):contiguous():view(count), y:contiguous():view(count)
end

--- The mean squared error.
---@param x gpu.Tensor
---@param y gpu.Tensor
---@return gpu.Tensor
function nn.mse(x, y)
  x, y = paired(x, y, "the predictions")
  return gpu.pow(x - y, 2):mean(1)
end

-- The slope is sigmoid(x) - y, in a form that does not cancel where the logit is sure and right.
local binary_entropy = tape.operation(
  function(x, y) return internal.binaryEntropy(x, y), x, y end,
  function(g, needs, x, y)
    return needs[1] and gpu.sigmoid(x):mul(1 - y):csub(gpu.neg(x):sigmoid():mul(y)):mul(g),
      needs[2] and gpu.mul(x, g):neg()
  end
)

--- The mean cross-entropy between the sigmoid of the logits and y.
---@param logits gpu.Tensor
---@param y gpu.Tensor probabilities from 0 to 1
---@return gpu.Tensor
function nn.binaryCrossEntropy(logits, y)
  logits, y = paired(logits, y, "the logits")
  return binary_entropy(logits, y):mean(1)
end

return nn
