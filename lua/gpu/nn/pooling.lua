-- Pooling and upsampling, with their gradients.
local check = require "gpu.nn.check"
local images = require "gpu.nn.images"
local resampling = require "gpu.nn.resampling"
local tape = require "gpu.autograd.tape"

---@class gpu.nn
local nn = {}

---@class gpu.PoolingOptions
---@field stride? gpu.Pair the size
---@field padding? gpu.Pair 0; at most half the size
---@field ceil? boolean keep a last window that is not full

---@class gpu.MaxPoolOptions: gpu.PoolingOptions
---@field dilation? gpu.Pair 1
---@field indices? boolean also return each maximum's position in its plane

---@class gpu.AvgPoolOptions: gpu.PoolingOptions
---@field countPadding? boolean whether the padding counts, as zeros; true

local MAX_OPTIONS = { "stride", "padding", "ceil", "dilation", "indices" }
local AVERAGE_OPTIONS = { "stride", "padding", "ceil", "countPadding" }

local function gradient(g, _, resampler, indices) return resampler:backward(g, indices) end

local resample = tape.operation(function(x, resampler, index_dtype)
  local y, indices = resampler:forward(x, index_dtype)
  return y, resampler, indices
end, gradient)

-- The indices have no gradient, so they leave through `found`.
local resample_and_find = tape.operation(function(x, resampler, found)
  local y, indices = resampler:forward(x, "int64")
  found[1] = indices
  return y, resampler, indices
end, gradient)

---@return integer[] # its height and width
local function sides(x)
  local sizes = images.sizes(x, 2)
  return { sizes[3], sizes[4] }
end

---@param x gpu.Tensor
---@param resampler gpu.Resampler
---@param options table
local function take_maxima(x, resampler, options)
  if check.boolean(options.indices, "option 'indices'", false) then
    local found = {}
    local y = resample_and_find(x, resampler, found)
    return y, found[1]
  end
  local index_dtype = tape.tracks(x) and (x:size(3) * x:size(4) < 2 ^ 31 and "int32" or "int64")
  return resample(x, resampler, index_dtype)
end

--- The largest value in each window.
---@param x gpu.Tensor batch × channels × height × width
---@param size gpu.Pair
---@param options? gpu.MaxPoolOptions
---@return gpu.Tensor y
---@return gpu.Tensor? indices
function nn.maxPool2d(x, size, options)
  options = check.options(options, MAX_OPTIONS)
  return take_maxima(x, resampling.maxPool(sides(x), size, options), options)
end

--- The mean of each window.
---@param x gpu.Tensor batch × channels × height × width
---@param size gpu.Pair
---@param options? gpu.AvgPoolOptions
---@return gpu.Tensor
function nn.avgPool2d(x, size, options)
  return resample(
    x,
    resampling.averagePool(sides(x), size, check.options(options, AVERAGE_OPTIONS))
  )
end

--- The largest value in each of the windows that divide an image evenly.
---@param x gpu.Tensor batch × channels × height × width
---@param size gpu.Pair of the result
---@param options? { indices?: boolean }
---@return gpu.Tensor y
---@return gpu.Tensor? indices
function nn.adaptiveMaxPool2d(x, size, options)
  options = check.options(options, { "indices" })
  return take_maxima(x, resampling.adaptiveMaxPool(sides(x), size), options)
end

--- The mean of each of the windows that divide an image evenly.
---@param x gpu.Tensor batch × channels × height × width
---@param size gpu.Pair of the result
---@return gpu.Tensor
function nn.adaptiveAvgPool2d(x, size)
  return resample(x, resampling.adaptiveAveragePool(sides(x), size))
end

--- Puts each maximum back where it came from, among zeros.
---@param x gpu.Tensor batch × channels × height × width
---@param indices gpu.Tensor from a max pooling
---@param size gpu.Pair of the result, which is that of the pooling's input
---@return gpu.Tensor
function nn.maxUnpool2d(x, indices, size) return resampling.unpool(x, indices, size) end

--- Scales the height and width, rounding them down.
---@param x gpu.Tensor batch × channels × height × width
---@param factor number|number[]
---@param mode? "nearest"|"bilinear"
---@return gpu.Tensor
function nn.upsample(x, factor, mode)
  return resample(x, resampling.upsample(sides(x), factor, mode))
end

--- Scales the height and width to the given ones.
---@param x gpu.Tensor batch × channels × height × width
---@param size gpu.Pair of the result
---@param mode? "nearest"|"bilinear"
---@param options? { alignCorners?: boolean }
---@return gpu.Tensor
function nn.interpolate(x, size, mode, options)
  options = check.options(options, { "alignCorners" })
  local aligns_corners = check.boolean(options.alignCorners, "option 'alignCorners'", false)
  return resample(x, resampling.resize(sides(x), size, mode, aligns_corners))
end

return nn
