-- Linear maps, embeddings and dropout.
local check = require "gpu.nn.check"
local gpu = require "gpu"
local layer = require "gpu.nn.layer"
local tape = require "gpu.autograd.tape"

---@class gpu.nn
local nn = {}

---@param tensor gpu.Tensor
---@return gpu.Tensor # a matrix with the same last dimension
local function as_rows(tensor)
  if tensor:dim() == 2 then return tensor end
  local columns = tensor:size(-1)
  return tensor:contiguous():view(tensor:nElement() / columns, columns)
end

local WIDENED = { dtype = "float32" }

-- With `casts`, a float32 weight is converted here, so that its gradient needs no conversion back.
local linear = tape.operation(function(x, weight, bias, trains_weight, casts)
  local rows = as_rows(x)
  if casts then weight = weight:to(x:dtype()) end
  local y = bias and gpu.addmm(bias, rows, weight:t()) or gpu.mm(rows, weight:t())
  if rows ~= x then
    local sizes = x:size()
    sizes[#sizes] = weight:size(1)
    y = y:view(sizes)
  end
  return y, weight, trains_weight and rows or nil, casts and WIDENED or nil
end, function(g, needs, weight, rows, options)
  g = as_rows(g)
  return needs[1] and gpu.mm(g, weight), needs[2] and gpu.matmul(g:t(), rows, options), g
end)

--- x·weightᵀ + bias, over the last dimension.
---@param x gpu.Tensor
---@param weight gpu.Tensor outputs × inputs
---@param bias? gpu.Tensor
---@return gpu.Tensor
function nn.linear(x, weight, bias)
  check.floating(weight, "the weight", 2)
  if check.floating(x, "the input"):dim() == 0 or x:size(-1) ~= weight:size(2) then
    local problem = "the input is %s, but the weight is %s, and so its last size must be %d"
    check.fail(problem, check.shape(x), check.shape(weight), weight:size(2))
  end
  if weight:nElement() == 0 then
    check.fail("the weight is %s, and so empty", check.shape(weight))
  end
  check.vector(bias, "the bias", weight:size(1))
  x = tape.cast(x)
  local casts = tape.autocastDtype() == x:dtype() and weight:dtype() == "float32"
  return linear(
    x,
    casts and weight or tape.cast(weight),
    tape.cast(bias),
    tape.tracks(weight),
    casts
  )
end

local Linear = layer.kind(
  "Linear",
  function(self, x) return nn.linear(x, self.weight, self.bias) end
)

---@class gpu.LinearOptions: gpu.LayerOptions
---@field bias? boolean true

--- A layer that gives x·weightᵀ + bias, with a weight of outputs × inputs.
---@param inputs integer
---@param outputs integer
---@param options? gpu.LinearOptions
---@return gpu.Layer
function nn.Linear(inputs, outputs, options)
  inputs, outputs =
    check.count(inputs, "the number of inputs"), check.count(outputs, "the number of outputs")
  options = layer.options(options, { "bias" })
  local has_bias, bound = check.boolean(options.bias, "option 'bias'", true), inputs ^ -0.5
  local weight = layer.uniform({ outputs, inputs }, bound, options)
  return Linear {
    weight = weight,
    bias = has_bias and layer.uniform({ outputs }, bound, options) or nil,
  }
end

--- The weight's rows at the indices.
---@param indices gpu.Tensor of any shape, counting from 1
---@param weight gpu.Tensor count × size
---@return gpu.Tensor # with one more dimension than the indices
function nn.embedding(indices, weight)
  return check.floating(weight, "the weight", 2):index(1, check.tensor(indices, "the indices"))
end

local Embedding = layer.kind(
  "Embedding",
  function(self, indices) return nn.embedding(indices, self.weight) end
)

--- A layer that gives its weight's rows at indices, which count from 1.
---@param count integer
---@param size integer
---@param options? gpu.LayerOptions
---@return gpu.Layer
function nn.Embedding(count, size, options)
  local sizes = { check.count(count, "the number of rows"), check.count(size, "the size") }
  return Embedding { weight = layer.empty(sizes, layer.options(options, {})):normal() }
end

local function keep(x, kept, p) return gpu.where(kept, x, 0):mul(p < 1 and 1 / (1 - p) or 0) end

local dropout = tape.operation(function(x, p)
  local kept = gpu.empty(x:size(), { dtype = "uint8", device = x:device() }):bernoulli(1 - p)
  return keep(x, kept, p), kept, p
end, function(g, _, kept, p) return keep(g, kept, p) end)

local function chance(p) return check.number(p == nil and 0.5 or p, "the probability", 0, 1) end

--- Zeroes each element with probability p, and divides the others by 1 - p.
---@param x gpu.Tensor
---@param p? number 0.5
---@return gpu.Tensor
function nn.dropout(x, p)
  check.floating(x, "the input")
  p = chance(p)
  return p > 0 and dropout(x, p) or x:clone()
end

local Dropout = layer.kind(
  "Dropout",
  function(self, x) return nn.dropout(x, self.training and self.p or 0) end
)

--- A layer that applies `nn.dropout`, in training mode only.
---@param p? number 0.5
---@return gpu.Layer
function nn.Dropout(p) return Dropout { p = chance(p), training = true } end

return nn
