-- cudnn.torch's convolutions: nn's, with groups, or with padding in time.

local convolving = require "gpu.torch.layers.convolving"
local define = require "gpu.torch.cudnn.class"
local handle = require "gpu.torch.handle"
local temporal = require("gpu.torch.layers.convolution").TemporalConvolution
local titled = require("gpu.nn.check").titled
local torch = require "torch" ---@type any

---@param name string
---@param parent? string
---@return table class, table parent
local function define_convolution(name, parent)
  local class, base = define(name, parent)
  for hint in ("fastest setMode resetMode resetWeightDescriptors"):gmatch "%S+" do
    class[hint] = function(self) return self end
  end
  return class, base
end

---@param self table
---@param ... any the layer's tensors, of which the last may be nil
---@return gpu.Tensor ...
local function opened(self, ...)
  local list = { ... }
  for i, tensor in pairs(list) do
    list[i] = handle.check(tensor, torch.type(self))
  end
  return (table.unpack or unpack)(list, 1, select("#", ...))
end

---Lets `passes` stand in for the parent's methods, in the layers that those cannot run.
---@param class table
---@param parent table
---@param applies fun(self: table): boolean
---@param passes table<string, function> take the layer, and then its tensors
local function extend(class, parent, applies, passes)
  local title = class.__typename
  local forward, backward = titled(title, passes.forward), titled(title, passes.backward)
  local accumulate = titled(title, passes.accumulate)
  function class:updateOutput(input)
    if not applies(self) then return parent.updateOutput(self, input) end
    forward(self, opened(self, input, self.output, self.weight, self.bias))
    return self.output
  end
  function class:updateGradInput(input, gradOutput)
    if not applies(self) then return parent.updateGradInput(self, input, gradOutput) end
    if not self.gradInput then return nil end
    backward(self, opened(self, input, gradOutput, self.gradInput, self.weight))
    return self.gradInput
  end
  function class:accGradParameters(input, gradOutput, scale)
    if not applies(self) then return parent.accGradParameters(self, input, gradOutput, scale) end
    accumulate(self, scale or 1, opened(self, input, gradOutput, self.gradWeight, self.gradBias))
  end
end

local GROUPED = {
  forward = function(self, ...) convolving(self):updateOutput(...) end,
  backward = function(self, ...) convolving(self):updateGradInput(...) end,
  accumulate = function(self, scale, input, gradOutput, gradWeight, gradBias)
    convolving(self):accGradParameters(input, gradOutput, gradWeight, gradBias, scale)
  end,
}

-- The groups follow the arguments of nn's constructor.
for name, count in pairs {
  SpatialConvolution = 8,
  SpatialDilatedConvolution = 10,
  SpatialFullConvolution = 10,
} do
  local class, parent = define_convolution(name)
  function class:__init(inputs, outputs, kW, kH, dW, dH, padW, padH, ...)
    local groups = select(count - 7, ...) or 1
    if inputs % groups ~= 0 or outputs % groups ~= 0 then
      local problem = "cudnn.%s: %d groups must divide both the %d input and the %d output planes"
      error(problem:format(name, groups, inputs, outputs), 0)
    end
    parent.__init(self, inputs, outputs, kW, kH, dW, dH, padW, padH or 0, ...)
    self.groups = groups
    if groups == 1 then return end
    self.weight = self.weight:narrow(2, 1, self.weight:size(2) / groups):clone()
    self.gradWeight = self.weight:clone():zero()
  end
  extend(class, parent, function(self) return (self.groups or 1) > 1 end, GROUPED)
end

for name in ("Convolution DilatedConvolution FullConvolution"):gmatch "%S+" do
  define_convolution("Volumetric" .. name)
end

-- It has the fields of a spatial convolution whose window is as wide as a frame: time is `H`.
local Temporal, parent = define_convolution "TemporalConvolution"

function Temporal:__init(inputs, outputs, size, stride, padding)
  parent.__init(self, inputs, outputs, size, stride)
  self.nInputPlane, self.nOutputPlane, self.groups = 1, outputs, 1
  self.kW, self.kH, self.dW, self.dH, self.padW, self.padH =
    inputs, size, 1, stride or 1, 0, padding or 0
end

function Temporal:reset(deviation)
  deviation = deviation or (3 * self.weight:size(2)) ^ -0.5
  parent.reset(self, deviation)
end

extend(Temporal, parent, function() return true end, {
  forward = function(self, input, output, weight, bias)
    temporal.updateOutput(input, output, weight, bias, self.kH, self.dH, nil, nil, self.padH)
  end,
  backward = function(self, input, gradOutput, gradInput, weight)
    temporal.updateGradInput(input, gradOutput, gradInput, weight, self.kH, self.dH, self.padH)
  end,
  accumulate = function(self, scale, input, gradOutput, gradWeight, gradBias)
    temporal.accGradParameters(
      input,
      gradOutput,
      gradWeight,
      gradBias,
      self.kH,
      self.dH,
      scale,
      self.padH
    )
  end,
})
