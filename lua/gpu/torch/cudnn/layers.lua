-- cudnn.torch's activations, pooling, normalisations and criteria, where they differ from nn's.

local THNN = require "nn.THNN"
local define = require "gpu.torch.cudnn.class"
local nn = require "nn" ---@type any

local cudnn = rawget(_G, "cudnn")

define("ReLU", nil, { threshold = 0, val = 0 })

local ClippedReLU, HardTanh = define("ClippedReLU", "nn.HardTanh")

function ClippedReLU:__init(ceiling, inplace)
  if not ceiling then error("cudnn.ClippedReLU: the first argument must be the ceiling", 0) end
  HardTanh.__init(self, 0, ceiling, inplace)
  self.ceiling = ceiling
end

function ClippedReLU:updateOutput(input)
  self.min_val, self.max_val = 0, self.ceiling
  return HardTanh.updateOutput(self, input)
end

for _, name in ipairs { "Tanh", "Sigmoid" } do
  local class, parent = define(name)
  function class:__init(inplace)
    parent.__init(self)
    self.inplace = inplace or false
  end
  function class:updateOutput(input)
    if self.inplace then self.output:set(input) end
    return parent.updateOutput(self, input)
  end
  function class:updateGradInput(input, gradOutput)
    if self.inplace then self.gradInput:set(gradOutput) end
    return parent.updateGradInput(self, input, gradOutput)
  end
end

---Runs the parent's passes on another view of the tensors.
---@param class table
---@param parent table
---@param fold fun(tensor: any): any
local function folding(class, parent, fold)
  function class:updateOutput(input)
    parent.updateOutput(self, fold(input))
    return self.output:resizeAs(input)
  end
  function class:updateGradInput(input, gradOutput)
    self.output:resizeAs(fold(input))
    parent.updateGradInput(self, fold(input), fold(gradOutput))
    self.output:resizeAs(input)
    return self.gradInput:resizeAs(input)
  end
end

---Without "Spatial", all of an image's elements compete, and not only those of one pixel.
local function whole_samples(tensor)
  if tensor:dim() < 3 then return tensor end
  return tensor:contiguous():view(tensor:dim() == 4 and tensor:size(1) or 1, -1)
end

local function volumes_as_images(tensor)
  local samples = tensor:dim() == 5 and tensor:size(1) or 1
  return tensor:contiguous():view(samples, tensor:size(tensor:dim() - 3), -1, 1)
end

for _, name in ipairs { "SoftMax", "LogSoftMax" } do
  define("Spatial" .. name, "nn." .. name)
  local class, parent = define(name)
  folding(class, parent, whole_samples)
  folding(define("Volumetric" .. name, "nn." .. name), parent, volumes_as_images)
end

define "SpatialMaxPooling"
define("VolumetricMaxPooling").read = nn.Module.read -- nn's takes version 1 to have no ceil_mode

local SpatialAverage, spatial_average =
  define("SpatialAveragePooling", nil, { divide = true, count_include_pad = true })

function SpatialAverage:__init(kW, kH, dW, dH, ...)
  spatial_average.__init(self, kW, kH, dW or kW, dH or kH, ...)
end

-- nn's has no padding and no `ceil`, though THNN has.
local VolumetricAverage = define("VolumetricAveragePooling", nil, { padT = 0, padW = 0, padH = 0 })
for name in ("__init ceil floor"):gmatch "%S+" do
  VolumetricAverage[name] = nn.VolumetricMaxPooling[name]
end

local function volume_window(s)
  return s.kT, s.kW, s.kH, s.dT, s.dW, s.dH, s.padT, s.padW, s.padH, s.ceil_mode or false, true
end

function VolumetricAverage:updateOutput(input)
  local run = input.THNN.VolumetricAveragePooling_updateOutput
  run(input:cdata(), self.output:cdata(), volume_window(self))
  return self.output
end

function VolumetricAverage:updateGradInput(input, gradOutput)
  local run = input.THNN.VolumetricAveragePooling_updateGradInput
  run(input:cdata(), gradOutput:cdata(), self.gradInput:cdata(), volume_window(self))
  return self.gradInput
end

local LRN, lrn = define "SpatialCrossMapLRN"

function LRN:__init(size, ...) lrn.__init(self, size or 5, ...) end

-- nn gives a batch of one the running statistics. cudnn gives it its own, which pix2pix relies on.
for _, prefix in ipairs { "", "Spatial", "Volumetric" } do
  local class, parent = define(prefix .. "BatchNormalization")
  class.__version = 2

  local function is_lone(self, input)
    return self.train and input:size(1) == 1 and input:nElement() > input:size(2)
  end

  function class:updateOutput(input)
    if not is_lone(self, input) then return parent.updateOutput(self, input) end
    self:checkInputDim(input)
    self.save_mean = (self.save_mean or input.new()):resizeAs(self.running_mean)
    self.save_std = (self.save_std or input.new()):resizeAs(self.running_var)
    input = input:contiguous()
    input.THNN.BatchNormalization_updateOutput(
      input:cdata(),
      self.output:cdata(),
      THNN.optionalTensor(self.weight),
      THNN.optionalTensor(self.bias),
      self.running_mean:cdata(),
      self.running_var:cdata(),
      self.save_mean:cdata(),
      self.save_std:cdata(),
      true,
      self.momentum,
      self.eps
    )
    return self.output
  end

  for name, wanted in pairs {
    backward = { input = true, parameters = true },
    updateGradInput = { input = true },
    accGradParameters = { parameters = true },
  } do
    class[name] = function(self, input, gradOutput, scale)
      if not is_lone(self, input) then return parent[name](self, input, gradOutput, scale) end
      input, gradOutput = input:contiguous(), gradOutput:contiguous()
      local gradInput = wanted.input and self.gradInput
      input.THNN.BatchNormalization_backward(
        input:cdata(),
        gradOutput:cdata(),
        THNN.optionalTensor(gradInput and gradInput:resizeAs(input)),
        THNN.optionalTensor(wanted.parameters and self.gradWeight),
        THNN.optionalTensor(wanted.parameters and self.gradBias),
        THNN.optionalTensor(self.weight),
        self.running_mean:cdata(),
        self.running_var:cdata(),
        self.save_mean:cdata(),
        self.save_std:cdata(),
        true,
        scale or 1,
        self.eps
      )
      return self.gradInput
    end
  end
end

local SpatialEntropy = define("SpatialCrossEntropyCriterion", "nn.Criterion")

function SpatialEntropy:__init(weights)
  nn.Criterion.__init(self)
  self.slsm, self.nll = cudnn.SpatialLogSoftMax(), nn.SpatialClassNLLCriterion(weights)
  self.sizeAverage = true
end

function SpatialEntropy:updateOutput(input, target)
  self.nll.sizeAverage = self.sizeAverage
  self.output = self.nll:updateOutput(self.slsm:updateOutput(input), target)
  return self.output
end

function SpatialEntropy:updateGradInput(input, target)
  self.gradInput =
    self.slsm:updateGradInput(input, self.nll:updateGradInput(self.slsm.output, target))
  return self.gradInput
end

local VolumetricEntropy = define("VolumetricCrossEntropyCriterion", "nn.Criterion")

function VolumetricEntropy:__init(weights)
  nn.Criterion.__init(self)
  self.scec = cudnn.SpatialCrossEntropyCriterion(weights)
end

local function as_images(input, target)
  if input:dim() ~= 5 or not input:select(2, 1):isSameSizeAs(target) then
    local problem = "cudnn.VolumetricCrossEntropyCriterion: the input must be batch x classes x "
      .. "frames x height x width, and the target the same without the classes"
    error(problem, 0)
  end
  return volumes_as_images(input), target:contiguous():view(input:size(1), -1, 1)
end

function VolumetricEntropy:updateOutput(input, target)
  self.output = self.scec:updateOutput(as_images(input, target))
  return self.output
end

function VolumetricEntropy:updateGradInput(input, target)
  self.gradInput = self.scec:updateGradInput(as_images(input, target)):viewAs(input)
  return self.gradInput
end
