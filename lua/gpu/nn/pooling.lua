-- Pooling and upsampling. src/binding/images.c says how an axis is described.
local check = require "gpu.nn.check"
local images = require "gpu.nn.images"
local tape = require "gpu.autograd.tape"

local internal = require("gpu.native").internal

---@class gpu.nn
local nn = {}

---@class gpu.PoolingOptions
---@field stride? gpu.Pair the size
---@field padding? gpu.Pair 0; at most half the size
---@field ceil? boolean keep a last window that is not full

local OPTIONS = { "stride", "padding", "ceil" }
local UPSAMPLERS = { nearest = internal.upsampleNearest, bilinear = internal.upsampleBilinear }
local LARGEST_DENOMINATOR = 2 ^ 16

local resample = tape.operation(function(x, pass, rows, columns, keeps_winners)
  local y, winners = pass(x, rows, columns, false, keeps_winners)
  return y, pass, rows, columns, winners
end, function(g, _, pass, rows, columns, winners) return pass(g, rows, columns, true, winners) end)

---@param pair integer[]
---@param what string
---@return integer[]
local function check_sides(pair, what)
  if math.min(pair[1], pair[2]) < 1 or math.max(pair[1], pair[2]) > images.LARGEST then
    check.fail("%s is %s, but each side must be from 1 to 2^29", what, images.text(pair, 2))
  end
  return pair
end

---@return integer[] # its height and width
local function input_sides(x)
  local sizes = images.sizes(x, 2)
  return check_sides({ sizes[3], sizes[4] }, "an image")
end

local function pool(pass, x, size, options)
  local input = input_sides(x)
  options = check.options(options, OPTIONS)
  if size == nil then check.expected(size, "the size", "a whole number or a list") end
  size = images.pair(size, "the size", 2, 1)
  if size[1] * size[2] > images.LARGEST then
    check.fail("a window of %s has more than 2^29 elements", images.text(size, 2))
  end
  local stride = options.stride == nil and size
    or images.pair(options.stride, "option 'stride'", 2, 1)
  local padding = images.pair(options.padding, "option 'padding'", 2, 0)
  local round = check.boolean(options.ceil, "option 'ceil'", false) and math.ceil or math.floor

  local axes = {}
  for a = 1, 2 do
    if 2 * padding[a] > size[a] then
      check.fail(
        "option 'padding' (%s) must be at most half the size (%s)",
        images.text(padding, 2),
        images.text(size, 2)
      )
    end
    local last = round((input[a] + 2 * padding[a] - size[a]) / stride[a])
    if last * stride[a] >= input[a] + padding[a] then last = last - 1 end -- it holds no input
    if last < 0 then
      check.fail(
        "an input of %s, with a padding of %s, is too small for a window of %s",
        images.text(input, 2),
        images.text(padding, 2),
        images.text(size, 2)
      )
    end
    axes[a] = { input[a], last + 1, size[a], stride[a], padding[a] }
  end
  return resample(x, pass, axes[1], axes[2], tape.tracks(x))
end

--- The largest value in each window.
---@param x gpu.Tensor batch × channels × height × width
---@param size gpu.Pair
---@param options? gpu.PoolingOptions
---@return gpu.Tensor
function nn.maxPool2d(x, size, options) return pool(internal.maxPool, x, size, options) end

--- The mean of each window, in which padding counts as zeros.
---@param x gpu.Tensor batch × channels × height × width
---@param size gpu.Pair
---@param options? gpu.PoolingOptions
---@return gpu.Tensor
function nn.avgPool2d(x, size, options) return pool(internal.averagePool, x, size, options) end

--- As a fraction, a factor places every output exactly.
---@return integer[] # the numerator and the denominator
local function fraction(factor, what)
  if not (type(factor) == "number" and factor > 0 and factor <= 2 ^ 12) then
    check.expected(factor, what, "a number above 0 and at most 4096")
  end
  for denominator = 1, LARGEST_DENOMINATOR do
    local numerator = math.floor(factor * denominator + 0.5)
    if numerator / denominator == factor then return { numerator, denominator } end
  end
  return { math.floor(factor * LARGEST_DENOMINATOR + 0.5), LARGEST_DENOMINATOR }
end

--- Scales the height and width, rounding them down.
---@param x gpu.Tensor batch × channels × height × width
---@param factor number|number[]
---@param mode? "nearest"|"bilinear"
---@return gpu.Tensor
function nn.upsample(x, factor, mode)
  local input, output, axes = input_sides(x), {}, {}
  local pass = UPSAMPLERS[check.choice(mode, "the mode", { "nearest", "bilinear" })]
  for a, ratio in ipairs { images.each_axis(factor, "the factor", 2, fraction) } do
    output[a] = math.floor(input[a] * ratio[1] / ratio[2])
    axes[a] = { input[a], output[a], ratio[1], ratio[2] }
  end
  check_sides(output, "the result")
  return resample(x, pass, axes[1], axes[2], false)
end

return nn
