-- Layer, RMS, batch and group normalization. src/core/ops/norm.c checks the tensors.
local check = require "gpu.nn.check"
local gpu = require "gpu"
local internal = require("gpu.native").internal
local layer = require "gpu.nn.layer"
local tape = require "gpu.autograd.tape"

---@class gpu.nn
local nn = {}

---@class gpu.NormOptions: gpu.LayerOptions
---@field epsilon? number added to the variance; 1e-5
---@field affine? boolean whether there is a weight and a bias; true

---@class gpu.LayerNormOptions: gpu.NormOptions
---@field bias? boolean true

---@class gpu.BatchNormOptions: gpu.NormOptions
---@field momentum? number the latest batch's share in the running statistics; 0.1

local EPSILON_ONLY = { "epsilon" }

local function epsilon_of(options) return check.number_option(options, "epsilon", 1e-5, 0) end

--- A weight of ones, a bias of zeros, and the epsilon.
---@param size integer
---@param options table
---@param has_bias boolean
---@return table
local function norm_fields(size, options, has_bias)
  local fields = { size = size, epsilon = epsilon_of(options) }
  if check.boolean(options.affine, "option 'affine'", true) then
    fields.weight = layer.empty({ size }, options):fill(1)
    fields.bias = has_bias and layer.empty({ size }, options):zero() or nil
  end
  return fields
end

---@param self { size: integer, weight?: gpu.Tensor }
---@param x any
---@param dimension integer
---@return gpu.Tensor
local function fitting(self, x, dimension)
  local size = self.weight and self.weight:nElement() or self.size
  if check.tensor(x, "the input"):dim() >= math.abs(dimension) and x:size(dimension) ~= size then
    local place = dimension == 2 and "second" or "last"
    check.fail("the input is %s, but its %s size must be %d", check.shape(x), place, size)
  end
  return x
end

local row_norm = tape.operation(
  function(x, weight, bias, epsilon, centered)
    local y, statistics = internal.rowNorm(x, weight, bias, epsilon, centered)
    return y, x, weight, bias, statistics, centered
  end,
  function(g, _, x, weight, bias, statistics, centered)
    return internal.rowNormBackward(x, weight, bias, g, statistics, centered)
  end
)

--- Gives each row of the last dimension a mean of 0 and a variance of 1, then scales and shifts it.
---@param x gpu.Tensor
---@param weight? gpu.Tensor
---@param bias? gpu.Tensor
---@param options? { epsilon?: number }
---@return gpu.Tensor
function nn.layerNorm(x, weight, bias, options)
  return row_norm(
    check.tensor(x, "the input"),
    weight,
    bias,
    epsilon_of(check.options(options, EPSILON_ONLY)),
    true
  )
end

--- Gives each row of the last dimension a mean square of 1, then scales it.
---@param x gpu.Tensor
---@param weight? gpu.Tensor
---@param options? { epsilon?: number }
---@return gpu.Tensor
function nn.rmsNorm(x, weight, options)
  return row_norm(
    check.tensor(x, "the input"),
    weight,
    nil,
    epsilon_of(check.options(options, EPSILON_ONLY)),
    false
  )
end

local LayerNorm = layer.kind(
  "LayerNorm",
  function(self, x)
    return row_norm(fitting(self, x, -1), self.weight, self.bias, self.epsilon, true)
  end
)

--- A layer that keeps a weight and a bias for `nn.layerNorm`.
---@param size integer
---@param options? gpu.LayerNormOptions
---@return gpu.Layer
function nn.LayerNorm(size, options)
  size, options =
    check.count(size, "the size"), layer.options(options, { "epsilon", "affine", "bias" })
  return LayerNorm(norm_fields(size, options, check.boolean(options.bias, "option 'bias'", true)))
end

local RMSNorm = layer.kind(
  "RMSNorm",
  function(self, x) return row_norm(fitting(self, x, -1), self.weight, nil, self.epsilon, false) end
)

--- A layer that keeps a weight for `nn.rmsNorm`.
---@param size integer
---@param options? gpu.NormOptions
---@return gpu.Layer
function nn.RMSNorm(size, options)
  return RMSNorm(
    norm_fields(
      check.count(size, "the size"),
      layer.options(options, { "epsilon", "affine" }),
      false
    )
  )
end

local channel_norm = tape.operation(
  function(x, weight, bias, epsilon, groups, uses_running, ...)
    local y, statistics = internal.channelNorm(x, weight, bias, epsilon, groups, uses_running, ...)
    return y, x, weight, statistics, groups, uses_running
  end,
  function(g, _, x, weight, statistics, groups, uses_running)
    return internal.channelNormBackward(x, weight, nil, g, statistics, groups, uses_running)
  end
)

local BatchNorm = layer.kind("BatchNorm", function(self, x)
  if fitting(self, x, 2):dim() >= 2 and self.training and x:nElement() == x:size(2) then
    local problem = "a %s input has one value for each channel, and so no variance. "
      .. "Use a larger batch, or leave training mode"
    check.fail(problem, check.shape(x))
  end
  return channel_norm(
    x,
    self.weight,
    self.bias,
    self.epsilon,
    0,
    not self.training,
    self.running_mean,
    self.running_var,
    self.momentum,
    self.num_batches_tracked
  )
end)

--- Normalizes each channel, the second dimension: in training mode by the batch's statistics, and
--- otherwise by their running means.
---@param channels integer
---@param options? gpu.BatchNormOptions
---@return gpu.Layer
function nn.BatchNorm(channels, options)
  channels = check.count(channels, "the number of channels")
  options = layer.options(options, { "epsilon", "momentum", "affine" })
  local self = norm_fields(channels, options, true)
  self.momentum, self.training = check.number_option(options, "momentum", 0.1, 0, 1), true
  self.running_mean = layer.buffer(layer.empty({ channels }, options):zero())
  self.running_var = layer.buffer(layer.empty({ channels }, options):fill(1))
  self.num_batches_tracked =
    layer.buffer(gpu.zeros(1, { dtype = "int64", device = options.device }))
  return BatchNorm(self)
end

local GroupNorm = layer.kind(
  "GroupNorm",
  function(self, x)
    return channel_norm(
      fitting(self, x, 2),
      self.weight,
      self.bias,
      self.epsilon,
      self.groups,
      false
    )
  end
)

--- Normalizes each group of neighbouring channels in each sample.
---@param groups integer
---@param channels integer
---@param options? gpu.NormOptions
---@return gpu.Layer
function nn.GroupNorm(groups, channels, options)
  groups, channels =
    check.count(groups, "the number of groups"), check.count(channels, "the number of channels")
  if channels % groups ~= 0 then
    check.fail("%d channels do not divide into %d groups", channels, groups)
  end
  local self = norm_fields(channels, layer.options(options, { "epsilon", "affine" }), true)
  self.groups = groups
  return GroupNorm(self)
end

return nn
