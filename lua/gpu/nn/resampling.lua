-- Pooling and upsampling without the tape, for gpu.nn and the Torch7 bridge. Each constructor takes
-- the input's height and width. src/binding/images.c says how an axis is described.
local check = require "gpu.nn.check"
local images = require "gpu.nn.images"

local internal = require("gpu.native").internal

local resampling = {}

local UPSAMPLERS = { nearest = internal.upsampleNearest, bilinear = internal.upsampleBilinear }
local MODES = { "nearest", "bilinear" }
local LARGEST_DENOMINATOR = 2 ^ 16

local function mean(x) return x:mean { 3, 4 } end

local function maximum(x)
  local y, indices = x:flatten(3):max(3)
  return y:unsqueeze(4), indices:unsqueeze(4)
end

local REDUCTIONS = {
  [internal.averagePool] = mean,
  [internal.adaptiveAveragePool] = mean,
  [internal.maxPool] = maximum,
  [internal.adaptiveMaxPool] = maximum,
}

--- Whether one window is just the whole axis.
local function is_one_window(axis)
  return axis[2] == 1 and (#axis == 2 or (axis[3] == axis[1] and axis[5] == 0 and axis[6] == 1))
end

---@class gpu.Resampler
---@field output integer[] the result's height and width
---@field private pass function
---@field private rows integer[]
---@field private columns integer[]
local Resampler = {}
Resampler.__index = Resampler

---@param x gpu.Tensor
---@param index_dtype? "int64"|"int32"
---@return gpu.Tensor y
---@return gpu.Tensor? indices of each maximum in its plane, if a dtype was given; int64 may
--- stand for int32
function Resampler:forward(x, index_dtype)
  -- A reduction shares a plane among many threads, and pooling would give it to one.
  local reduce = REDUCTIONS[self.pass]
  if reduce and is_one_window(self.rows) and is_one_window(self.columns) then return reduce(x) end
  return self.pass(x, self.rows, self.columns, false, index_dtype)
end

---@param g gpu.Tensor the gradient of `y`
---@param indices? gpu.Tensor for a maximum
---@return gpu.Tensor # the gradient of `x`
function Resampler:backward(g, indices)
  local pass = self.pass
  return pass(g, self.rows, self.columns, true, indices)
end

---@param pair integer[]
---@param what string
---@return integer[]
local function check_sides(pair, what)
  if math.min(pair[1], pair[2]) < 1 or math.max(pair[1], pair[2]) > images.LARGEST then
    check.fail("%s is %s, but each side must be from 1 to 2^29", what, images.text(pair, 2))
  end
  return pair
end

---@param pass function
---@param rows integer[]
---@param columns integer[]
---@return gpu.Resampler
local function new(pass, rows, columns)
  local output = check_sides({ rows[2], columns[2] }, "the result")
  return setmetatable({ pass = pass, rows = rows, columns = columns, output = output }, Resampler)
end

---@return integer[]
local function read_size(size)
  if size == nil then check.expected(size, "the size", "a whole number or a list") end
  return images.pair(size, "the size", 2, 1)
end

---@param options gpu.MaxPoolOptions|gpu.AvgPoolOptions
local function pool(pass, input, size, options)
  size = read_size(size)
  local stride = options.stride == nil and size
    or images.pair(options.stride, "option 'stride'", 2, 1)
  local padding = images.pair(options.padding, "option 'padding'", 2, 0)
  local dilation = images.pair(options.dilation, "option 'dilation'", 2, 1)
  local round = check.boolean(options.ceil, "option 'ceil'", false) and math.ceil or math.floor
  local counts = check.boolean(options.countPadding, "option 'countPadding'", true) and 1 or 0
  local reach = { (size[1] - 1.0) * dilation[1] + 1, (size[2] - 1.0) * dilation[2] + 1 }
  check_sides(input, "an image")
  check_sides(reach, "the window")

  local axes = {}
  for a = 1, 2 do
    if 2 * padding[a] > reach[a] then
      check.fail(
        "option 'padding' (%s) must be at most half the size (%s)",
        images.text(padding, 2),
        images.text(reach, 2)
      )
    end
    local last = round((input[a] + 2 * padding[a] - reach[a]) / stride[a])
    if last * stride[a] >= input[a] + padding[a] then last = last - 1 end -- it holds no input
    if last < 0 then
      check.fail(
        "an input of %s, with a padding of %s, is too small for a window of %s",
        images.text(input, 2),
        images.text(padding, 2),
        images.text(reach, 2)
      )
    end
    axes[a] = { input[a], last + 1, size[a], stride[a], padding[a], dilation[a], counts }
  end
  return new(pass, axes[1], axes[2])
end

---@param input integer[]
---@param size gpu.Pair
---@param options? gpu.MaxPoolOptions
---@return gpu.Resampler
function resampling.maxPool(input, size, options)
  return pool(internal.maxPool, input, size, options or {})
end

---@param input integer[]
---@param size gpu.Pair
---@param options? gpu.AvgPoolOptions
---@return gpu.Resampler
function resampling.averagePool(input, size, options)
  return pool(internal.averagePool, input, size, options or {})
end

---@param pass function
---@return fun(input: integer[], output: gpu.Pair): gpu.Resampler
local function adaptive(pass)
  return function(input, output)
    local sides = read_size(output)
    check_sides(input, "an image")
    return new(pass, { input[1], sides[1] }, { input[2], sides[2] })
  end
end

resampling.adaptiveMaxPool = adaptive(internal.adaptiveMaxPool)
resampling.adaptiveAveragePool = adaptive(internal.adaptiveAveragePool)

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

local function scaled_axis(side, ratio)
  return { side, math.floor(side * ratio[1] / ratio[2]), ratio[1], ratio[2], 0 }
end

---@param input integer[]
---@param factor number|number[]
---@param mode? "nearest"|"bilinear"
---@return gpu.Resampler
function resampling.upsample(input, factor, mode)
  local pass = UPSAMPLERS[check.choice(mode, "the mode", MODES)]
  local down, across = images.each_axis(factor, "the factor", 2, fraction)
  check_sides(input, "an image")
  return new(pass, scaled_axis(input[1], down), scaled_axis(input[2], across))
end

local function resized_axis(from, to, aligns_corners)
  local ends = aligns_corners and math.min(from, to) > 1 and 1 or 0
  return { from, to, to - ends, from - ends, aligns_corners and 1 or 0 }
end

---@param input integer[]
---@param output gpu.Pair
---@param mode? "nearest"|"bilinear"
---@param aligns_corners? boolean
---@return gpu.Resampler
function resampling.resize(input, output, mode, aligns_corners)
  local sides = read_size(output)
  mode = check.choice(mode, "the mode", MODES)
  if aligns_corners and mode ~= "bilinear" then
    check.fail 'only the mode "bilinear" can align the corners'
  end
  check_sides(input, "an image")
  local rows = resized_axis(input[1], sides[1], aligns_corners)
  return new(UPSAMPLERS[mode], rows, resized_axis(input[2], sides[2], aligns_corners))
end

--- Puts each value at its index in a plane of zeros. Of equal indices, the last wins.
---@param y gpu.Tensor
---@param indices gpu.Tensor
---@param output gpu.Pair
---@return gpu.Tensor
function resampling.unpool(y, indices, output)
  local sizes, sides = images.sizes(y, 2), read_size(output)
  if not check.tensor(indices, "the indices"):isSameSizeAs(y) then
    check.fail("the input is %s, but the indices are %s", check.shape(y), check.shape(indices))
  end
  local planes = y.new(sizes[1], sizes[2], sides[1] * sides[2]):zero()
  planes:scatter(3, indices:flatten(3), y:flatten(3))
  return planes:view(sizes[1], sizes[2], sides[1], sides[2])
end

--- As in Torch7, every one of equal indices gets the gradient.
---@param g gpu.Tensor
---@param indices gpu.Tensor
---@return gpu.Tensor
function resampling.unpoolBackward(g, indices)
  return g:flatten(3):gather(3, indices:flatten(3)):view(indices:size())
end

return resampling
