-- THNN's activations, on tensors of this module. The arguments are those that nn passes.

local gpu = require "gpu"
local widen = require "gpu.torch.layers.widen"

local layers = {}

---Gives a gradient the shape of the values that it belongs to. THNN asks only for as many elements.
---@param gradOutput gpu.Tensor
---@param values gpu.Tensor
---@return gpu.Tensor
local function shaped_as(gradOutput, values)
  if gradOutput:isSameSizeAs(values) then return gradOutput end
  if gradOutput:nElement() ~= values:nElement() then
    local problem = "gradOutput has %d elements, but the layer's output has %d"
    error(problem:format(gradOutput:nElement(), values:nElement()), 0)
  end
  return gradOutput:contiguous():viewAs(values)
end

---gpu.where into `result`, which an in-place layer first points at the tensor that it overwrites.
---@param result gpu.Tensor
---@param overwritten gpu.Tensor|false|nil
---@param mask gpu.Tensor
---@param chosen gpu.Tensor
---@param other gpu.Tensor|number
local function choose(result, overwritten, mask, chosen, other)
  if overwritten then
    result:set(overwritten):copy(gpu.where(mask, chosen, other))
  else
    gpu.where(result, mask, chosen, other)
  end
end

-- Torch7 replaces NaN too, unless it works in place.
layers.Threshold = {
  updateOutput = function(input, output, threshold, value, inPlace)
    if inPlace and threshold == value then return output:set(input):cmax(value) end -- nn.ReLU
    if inPlace then return output:set(input):maskedFill(input:le(threshold), value) end
    if threshold == 0 and value == 0 then return output:reluGradient(input, input) end
    gpu.where(output, input:gt(threshold), input, value)
  end,
  updateGradInput = function(input, gradOutput, gradInput, threshold, _, inPlace)
    local gradient = shaped_as(gradOutput, input)
    if inPlace then
      local dropped = input:le(threshold)
      gradInput:set(gradOutput):maskedFill(dropped, 0)
      dropped:free()
    elseif threshold == 0 then
      gradInput:reluGradient(gradient, input)
    else
      gpu.where(gradInput, input:gt(threshold), gradient, 0)
    end
  end,
}

layers.LeakyReLU = {
  updateOutput = function(input, output, slope, inPlace)
    if inPlace then output:set(input) end
    output:leakyRelu(input, slope)
  end,
  updateGradInput = function(input, gradOutput, gradInput, slope, inPlace)
    local gradient = shaped_as(gradOutput, input)
    if not inPlace then return gradInput:leakyReluGradient(gradient, input, slope) end
    gradInput:set(gradOutput):leakyReluGradient(gradOutput, input, slope)
  end,
}

layers.RReLU = {
  updateOutput = function(input, output, slopes, lower, upper, training, inPlace)
    if not training then
      return layers.LeakyReLU.updateOutput(input, output, (lower + upper) / 2, inPlace)
    end
    slopes:resizeAs(input):uniform(lower, upper):maskedFill(input:gt(0), 1)
    if inPlace then output:set(input) end
    output:cmul(input, slopes)
  end,
  updateGradInput = function(input, gradOutput, gradInput, slopes, lower, upper, training, inPlace)
    if not training then
      local slope = (lower + upper) / 2
      return layers.LeakyReLU.updateGradInput(input, gradOutput, gradInput, slope, inPlace)
    end
    local gradient = shaped_as(gradOutput, input)
    if inPlace then return gradInput:set(gradOutput):cmul(slopes) end
    gradInput:cmul(gradient, slopes)
  end,
}

layers.ELU = {
  updateOutput = function(input, output, alpha, inPlace)
    choose(output, inPlace and input, input:gt(0), input, gpu.expm1(input):mul(alpha))
  end,
  updateGradInput = function(_, gradOutput, gradInput, output, alpha, inPlace)
    local gradient = shaped_as(gradOutput, output)
    choose(
      gradInput,
      inPlace and gradOutput,
      output:le(0),
      (output + alpha):cmul(gradient),
      gradient
    )
  end,
}

---@param weight gpu.Tensor
---@param input gpu.Tensor
---@param planes integer 0 if one slope serves them all
---@return gpu.Tensor # the slope for each element of the input
local function slopes_for(weight, input, planes)
  local dimension, sizes = math.min(2, input:dim()), {}
  if planes ~= 0 and planes ~= input:size(dimension) then
    error(("expected %d planes, not %d"):format(planes, input:size(dimension)), 0)
  end
  for d = 1, input:dim() do
    sizes[d] = d == dimension and weight:nElement() or 1
  end
  return weight:view(sizes):expandAs(input)
end

layers.PReLU = {
  updateOutput = function(input, output, weight, planes)
    gpu.where(output, input:gt(0), input, gpu.cmul(input, slopes_for(weight, input, planes)))
  end,
  updateGradInput = function(input, gradOutput, gradInput, weight, planes)
    local slopes = gpu.where(input:gt(0), 1, slopes_for(weight, input, planes))
    gradInput:cmul(slopes, shaped_as(gradOutput, input))
  end,
  accGradParameters = function(input, gradOutput, _, _, gradWeight, _, _, _, scale)
    local terms = gpu.cmin(widen(input), 0):cmul(widen(shaped_as(gradOutput, input)))
    local samples = input:dim() > 1 and input:size(1) or 1
    local sums = terms:view(samples, gradWeight:nElement(), -1):sum(3):sum(1)
    gradWeight:add(scale, sums:to(gradWeight:dtype()))
  end,
}

-- nn.Clamp and nn.ReLU6 too.
layers.HardTanh = {
  updateOutput = function(input, output, least, most, inPlace)
    if inPlace then output:set(input) end
    output:clamp(input, least, most)
  end,
  updateGradInput = function(input, gradOutput, gradInput, least, most, inPlace)
    local inside = input:gt(least):cmul(input:lt(most))
    choose(gradInput, inPlace and gradOutput, inside, shaped_as(gradOutput, input), 0)
  end,
}

layers.Abs = {
  updateOutput = function(input, output) output:abs(input) end,
  updateGradInput = function(input, gradOutput, gradInput)
    local gradient = shaped_as(gradOutput, input)
    gpu.where(gradInput, input:ge(0), gradient, -gradient)
  end,
}

layers.Square = {
  updateOutput = function(input, output) output:cmul(input, input) end,
  updateGradInput = function(input, gradOutput, gradInput)
    gradInput:cmul(input, shaped_as(gradOutput, input)):mul(2)
  end,
}

layers.Sqrt = {
  -- cunn adds nn.Sqrt's epsilon, where the CPU forgets to.
  updateOutput = function(input, output, epsilon) output:add(input, epsilon):sqrt() end,
  updateGradInput = function(_, gradOutput, gradInput, output)
    gpu.where(gradInput, output:eq(0), 0, gpu.cdiv(shaped_as(gradOutput, output), output)):mul(0.5)
  end,
}

layers.Tanh = {
  updateOutput = function(input, output) output:tanh(input) end,
  updateGradInput = function(_, gradOutput, gradInput, output)
    gradInput:tanhGradient(shaped_as(gradOutput, output), output)
  end,
}

layers.Sigmoid = {
  updateOutput = function(input, output) output:sigmoid(input) end,
  updateGradInput = function(_, gradOutput, gradInput, output)
    gradInput:sigmoidGradient(shaped_as(gradOutput, output), output)
  end,
}

layers.LogSigmoid = {
  updateOutput = function(input, output) output:neg(gpu.softplus(gpu.neg(input))) end,
  updateGradInput = function(input, gradOutput, gradInput)
    gradInput:softplusGradient(shaped_as(gradOutput, input), gpu.neg(input))
  end,
}

layers.SoftPlus = {
  updateOutput = function(input, output, beta, threshold)
    local scaled = input * beta
    gpu.where(output, scaled:gt(threshold), input, gpu.softplus(scaled):div(beta))
  end,
  updateGradInput = function(_, gradOutput, gradInput, output, beta, threshold)
    local scaled = output * beta
    local slope = gpu.where(scaled:gt(threshold), 1, gpu.neg(scaled):expm1():neg())
    gradInput:cmul(slope, shaped_as(gradOutput, output))
  end,
}

---Classes come first in a sample, which is a vector or a 3-D image; a batch adds one dimension.
---@param input gpu.Tensor
---@return integer
local function class_dimension(input)
  return ({ 1, 2, 1, 2 })[input:dim()]
    or error(("a softmax takes 1 to 4 dimensions, not %d"):format(input:dim()), 0)
end

layers.SoftMax = {
  updateOutput = function(input, output) output:softmax(input, class_dimension(input)) end,
  updateGradInput = function(_, gradOutput, gradInput, output)
    gradInput:cmul(shaped_as(gradOutput, output), output)
    gradInput:addcmul(-1, output, gradInput:sum(class_dimension(output)):expandAs(output))
  end,
}

layers.LogSoftMax = {
  updateOutput = function(input, output) output:logSoftmax(input, class_dimension(input)) end,
  updateGradInput = function(_, gradOutput, gradInput, output)
    local gradient = shaped_as(gradOutput, output)
    local total = gradient:sum(class_dimension(output)):expandAs(output)
    gradInput:addcmul(gradient, -1, gpu.exp(output), total)
  end,
}

return layers
