-- THNN's convolutions, on tensors of this module. The arguments are those that nn passes.

local common = require "gpu.torch.layers.common"
local convolving = require "gpu.torch.layers.convolving"

local layers = {}

local WINDOW = "kW kH dW dH padW padH "

---After the tensors that matter come THNN's buffers, then the settings, and last any scale.
---@param names string the settings
---@param buffers integer how many updateGradInput takes; the other two passes take 2
---@return table<string, function>
local function spatial(names, buffers)
  local keys = {}
  for name in names:gmatch "%S+" do
    keys[#keys + 1] = name
  end
  local function described(...)
    local values, settings = { ... }, {}
    for i, key in ipairs(keys) do
      settings[key] = values[i]
    end
    return convolving(settings), values[#keys + 1]
  end
  return {
    updateOutput = function(input, output, weight, bias, _, _, ...)
      described(...):updateOutput(input, output, weight, bias)
    end,
    updateGradInput = function(input, gradOutput, gradInput, weight, ...)
      described(select(buffers + 1, ...)):updateGradInput(input, gradOutput, gradInput, weight)
    end,
    accGradParameters = function(input, gradOutput, gradWeight, gradBias, _, _, ...)
      local convolution, scale = described(...)
      convolution:accGradParameters(input, gradOutput, gradWeight, gradBias, scale)
    end,
  }
end

layers.SpatialConvolutionMM = spatial(WINDOW, 2)
layers.SpatialDilatedConvolution = spatial(WINDOW .. "dilationW dilationH", 1)
layers.SpatialFullConvolution = spatial(WINDOW .. "adjW adjH", 1)
layers.SpatialFullDilatedConvolution = spatial(WINDOW .. "dilationW dilationH adjW adjH", 1)

---Torch7 keeps the weight as filters × planes × window, and a group for each plane needs the planes
---first.
---@param weight gpu.Tensor
---@return gpu.torch.Convolution
---@return gpu.Tensor # a view of the weight in that order
local function depthwise(weight, kW, kH, dW, dH, padW, padH)
  local by_plane = weight:view(weight:size(1), -1, kH * kW):transpose(1, 2)
  local settings = { kW = kW, kH = kH, dW = dW, dH = dH, padW = padW, padH = padH }
  settings.groups = by_plane:size(1)
  return convolving(settings), by_plane
end

layers.SpatialDepthWiseConvolution = {
  updateOutput = function(input, output, weight, bias, _, _, ...)
    local convolution, by_plane = depthwise(weight:contiguous(), ...)
    convolution:updateOutput(input, output, by_plane:flatten(1, 2), bias and bias:t():flatten())
  end,
  updateGradInput = function(input, gradOutput, gradInput, weight, _, _, ...)
    local convolution, by_plane = depthwise(weight:contiguous(), ...)
    convolution:updateGradInput(input, gradOutput, gradInput, by_plane:flatten(1, 2))
  end,
  accGradParameters = function(input, gradOutput, gradWeight, gradBias, _, _, ...)
    local convolution, by_plane = depthwise(gradWeight, ...)
    local scale, filters = select(7, ...), gradWeight:view(-1, by_plane:size(3))
    gradBias = gradBias and gradBias:t()
    convolution:accGradParameters(input, gradOutput, by_plane, gradBias, scale, filters)
  end,
}

---Samples × frames × features, as images of one row with a plane for each feature.
---@param frames gpu.Tensor
---@return gpu.Tensor
local function as_rows(frames) return common.batch(frames, 3):transpose(2, 3):unsqueeze(3) end

---@param target gpu.Tensor
---@param rows gpu.Tensor
---@param input gpu.Tensor
local function store_frames(target, rows, input)
  common.store(target, rows:select(3, 1):transpose(2, 3), input)
end

---@param weight gpu.Tensor outputs × (size · features)
---@param size integer
---@param stride integer
---@param padding? integer only cudnn's layer has one
---@return gpu.torch.Convolution
---@return gpu.Tensor # a view of the weight as outputs × features × size
local function temporal(weight, size, stride, padding)
  return convolving { kW = size, kH = 1, dW = stride, dH = 1, padW = padding },
    weight:view(weight:size(1), size, -1):transpose(2, 3)
end

layers.TemporalConvolution = {
  updateOutput = function(input, output, weight, bias, size, stride, _, _, padding)
    local convolution, filters = temporal(weight:contiguous(), size, stride, padding)
    local rows = input.new()
    convolution:updateOutput(as_rows(input), rows, filters, bias)
    store_frames(output, rows, input)
  end,
  updateGradInput = function(input, gradOutput, gradInput, weight, ...)
    local convolution, filters = temporal(weight:contiguous(), ...)
    local rows = input.new()
    convolution:updateGradInput(as_rows(input), as_rows(gradOutput), rows, filters)
    store_frames(gradInput, rows, input)
  end,
  accGradParameters = function(
    input,
    gradOutput,
    gradWeight,
    gradBias,
    size,
    stride,
    scale,
    padding
  )
    local convolution, filters = temporal(gradWeight, size, stride, padding)
    convolution:accGradParameters(as_rows(input), as_rows(gradOutput), filters, gradBias, scale)
  end,
}

---A convolution of volumes is one of images, whose planes are those of all the frames in a window.
---@param x gpu.Tensor batch × planes × frames × height × width
---@param depth integer the frames in a window
---@return gpu.Tensor # (batch · windows) × (planes · depth) × height × width
local function stack_frames(x, depth, stride, padding)
  local padded = padding > 0 and x:pad { [3] = { padding, padding } } or x
  if padded:size(3) < depth then
    error(("%d frames are too few for a window of %d"):format(x:size(3), depth), 0)
  end
  local windows = padded:unfold(3, depth, stride):permute(1, 3, 2, 6, 4, 5)
  return windows:reshape(windows:size(1) * windows:size(2), x:size(2) * depth, x:size(4), x:size(5))
end

local unstack_frames = common.derived(5, stack_frames).updateGradInput

---@return gpu.torch.Convolution, gpu.Tensor
local function volumetric(input, weight, dT, dW, dH, padT, padW, padH)
  local kT, kH, kW = weight:size(3), weight:size(4), weight:size(5)
  return convolving { kW = kW, kH = kH, dW = dW, dH = dH, padW = padW, padH = padH },
    stack_frames(common.batch(input, 5), kT, math.floor(dT), math.floor(padT))
end

local function as_images(volumes) return common.batch(volumes, 5):transpose(2, 3):flatten(1, 2) end

-- nn calls this on CUDA tensors alone, with arguments that the CPU's does not take.
layers.VolumetricConvolution = {
  updateOutput = function(input, output, weight, bias, _, _, ...)
    local convolution, stacked = volumetric(input, weight, ...)
    local y, samples = input.new(), common.batch(input, 5):size(1)
    convolution:updateOutput(stacked, y, weight, bias)
    local volumes = y:view(samples, -1, y:size(2), y:size(3), y:size(4)):transpose(2, 3)
    common.store(output, volumes, input)
  end,
  updateGradInput = function(input, gradOutput, gradInput, weight, _, ...)
    local convolution, stacked = volumetric(input, weight, ...)
    local dT, _, _, padT = ...
    convolution:updateGradInput(stacked, as_images(gradOutput), stacked, weight)
    unstack_frames(input, stacked, gradInput, weight:size(3), math.floor(dT), math.floor(padT))
  end,
  accGradParameters = function(input, gradOutput, gradWeight, gradBias, _, _, ...)
    local convolution, stacked = volumetric(input, gradWeight, ...)
    local scale = select(7, ...)
    convolution:accGradParameters(stacked, as_images(gradOutput), gradWeight, gradBias, scale)
  end,
}

return layers
