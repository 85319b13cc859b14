-- The three passes of a convolution, as Torch7 calls them, on those of gpu.nn.

local check = require "gpu.nn.check"
local common = require "gpu.torch.layers.common"
local internal = require("gpu.native").internal
local truncate = require "gpu.torch.truncate"

---@class gpu.torch.Convolution
---@field size integer[] height and width, as in every pair here
---@field window integer[] the stride, the padding, the dilation, and then the groups
---@field extra? integer[] what a transposed convolution adds to its output
local Convolution = {}
Convolution.__index = Convolution

---@param x gpu.Tensor
---@param weight gpu.Tensor with its window in any shape
---@return integer[] weight_sizes, integer[] output_sizes
function Convolution:measure(x, weight)
  local size, window, extra = self.size, self.window, self.extra
  local first, groups = weight:size(1), window[7]
  local second = weight:nElement() / (first * size[1] * size[2])
  local inputs = extra and first or second * groups
  if x:size(2) ~= inputs then
    check.fail("the input has %d planes, but the weight takes %g", x:size(2), inputs)
  end
  local sizes = { x:size(1), extra and second * groups or first }
  for axis = 1, 2 do
    local length, stride = x:size(2 + axis), window[axis]
    local overhang = (size[axis] - 1) * window[4 + axis] + 1 - 2 * window[2 + axis]
    sizes[2 + axis] = extra and (length - 1) * stride + overhang + extra[axis]
      or math.floor((length - overhang) / stride) + 1
    if sizes[2 + axis] < 1 then
      local problem = "an input of %dx%d is too small for a window of %dx%d"
      check.fail(problem, x:size(3), x:size(4), size[1], size[2])
    end
  end
  return { first, second, size[1], size[2] }, sizes
end

---@param transposed any
---@param source gpu.Tensor
---@param weight gpu.Tensor
---@param target gpu.Tensor
---@param bias? gpu.Tensor
function Convolution:pass(transposed, source, weight, target, bias)
  if transposed then
    internal.convolutionInputGradient(
      weight,
      source,
      target:size(),
      self.window,
      bias,
      false,
      target
    )
  else
    internal.convolution(source, weight, target:size(), self.window, bias, false, target)
  end
end

---@param input gpu.Tensor
---@param output gpu.Tensor
---@param weight gpu.Tensor
---@param bias? gpu.Tensor
function Convolution:updateOutput(input, output, weight, bias)
  local x = common.batch(input, 4)
  local weight_sizes, sizes = self:measure(x, weight)
  local w = weight:contiguous():view(weight_sizes)
  check.vector(bias, "the bias", sizes[2])
  self:pass(self.extra, x, w, common.resize(output, sizes, input), bias)
end

---@param input gpu.Tensor
---@param gradOutput gpu.Tensor
---@param gradInput gpu.Tensor
---@param weight gpu.Tensor
function Convolution:updateGradInput(input, gradOutput, gradInput, weight)
  local x = common.batch(input, 4)
  local weight_sizes, sizes = self:measure(x, weight)
  local g, w = common.gradient(gradOutput, sizes), weight:contiguous():view(weight_sizes)
  self:pass(not self.extra, g, w, common.resize(gradInput, x:size(), input))
end

---The gradients may be views of any shape that has their elements in order.
---@param input gpu.Tensor
---@param gradOutput gpu.Tensor
---@param gradWeight gpu.Tensor
---@param gradBias? gpu.Tensor
---@param scale number
---@param weight_shape? gpu.Tensor has the weight's planes, if gradWeight does not
function Convolution:accGradParameters(input, gradOutput, gradWeight, gradBias, scale, weight_shape)
  local x = common.batch(input, 4)
  local weight_sizes, sizes = self:measure(x, weight_shape or gradWeight)
  local g = common.gradient(gradOutput, sizes)
  local by_weight = internal.convolutionWeightGradient(
    self.extra and g or x,
    self.extra and x or g,
    weight_sizes,
    self.window
  )
  gradWeight:add(gradWeight, scale, by_weight:viewAs(gradWeight))
  by_weight:free()
  if gradBias then gradBias:add(gradBias, scale, g:sum({ 1, 3, 4 }):viewAs(gradBias)) end
end

---@class gpu.torch.ConvolutionSettings the fields of Torch7's layers
---@field kW number
---@field kH number
---@field dW number
---@field dH number
---@field padW? number
---@field padH? number
---@field dilationW? number
---@field dilationH? number
---@field adjW? number only in a full convolution
---@field adjH? number
---@field groups? number

---@param s gpu.torch.ConvolutionSettings
---@return gpu.torch.Convolution
return function(s)
  local window =
    { s.dH, s.dW, s.padH or 0, s.padW or 0, s.dilationH or 1, s.dilationW or 1, s.groups or 1 }
  if math.min(s.kW, s.kH, s.dW, s.dH, window[5], window[6]) < 1 then
    check.fail "the window's size, stride and dilation must be 1 or more"
  end
  local fields = { size = { s.kH, s.kW }, window = window, extra = s.adjW and { s.adjH, s.adjW } }
  return setmetatable(truncate(fields), Convolution)
end
