-- Methods that nn writes in Lua and that need another form on CUDA tensors.

local gpu = require "gpu"
local handle = require "gpu.torch.handle"
local nn = require "nn" ---@type any
local override = require "gpu.torch.override"

local inner = handle.inner

-- A recurrent cell's time goes in starting kernels, and nn copies an operand before it combines
-- the other with it. These do both in one.
for class, combine in pairs { [nn.CAddTable] = gpu.add, [nn.CMulTable] = gpu.cmul } do
  override(class, "updateOutput", function(self, input)
    local output, first, second = inner[self.output], inner[input[1]], inner[input[2]]
    if not (output and first and second) or #input ~= 2 or self.inplace then return nil end
    combine(output, first, second)
    return self.output
  end)
end

---Overrides the backward pass of a layer that has two CUDA inputs and a gradient ready for each.
---@param class table
---@param method fun(self: table, gradient: gpu.Tensor, ...: gpu.Tensor): any
local function override_pair(class, method)
  override(class, "updateGradInput", function(self, input, gradOutput)
    local gradients, gradient = self.gradInput, inner[gradOutput]
    local first, second = inner[input[1]], inner[input[2]]
    local by_first, by_second = inner[gradients[1]], inner[gradients[2]]
    if not (gradient and first and second and by_first and by_second) then return nil end
    if #input ~= 2 or gradients[3] then return nil end
    return method(self, gradient, first, second, by_first, by_second)
  end)
end

override_pair(nn.CAddTable, function(self, gradient, first, second, by_first, by_second)
  if self.inplace then return nil end
  gpu.copyEach({ by_first:resizeAs(first), by_second:resizeAs(second) }, { gradient, gradient })
  return self.gradInput
end)

override_pair(nn.CMulTable, function(self, gradient, first, second, by_first, by_second)
  if not first:isSameSizeAs(second) then return nil end
  by_first:cmul(second, gradient)
  by_second:cmul(first, gradient)
  return self.gradInput
end)

---nn.Linear's vector with a 1 for each sample. Its subclasses expect to find it after `forward`.
---@param linear table
---@param input any
---@return gpu.Tensor
local function ones_for(linear, input)
  linear.addBuffer = linear.addBuffer or input.new()
  local ones, samples = inner[linear.addBuffer], inner[input]:size(1)
  return ones:nElement() == samples and ones or ones:resize(samples):fill(1)
end

override(nn.Linear, "updateOutput", function(self, input)
  local output, batch = inner[self.output], inner[input]
  local weight, bias = inner[self.weight], inner[self.bias]
  if not (output and batch and weight and bias) or batch:dim() ~= 2 then return nil end
  gpu.addmm(output, bias, batch, weight:t())
  ones_for(self, input)
  return self.output
end)

-- These two make no handles for their views.
override(nn.Linear, "accGradParameters", function(self, input, gradOutput, scale)
  local by_weight, by_bias, batch = inner[self.gradWeight], inner[self.gradBias], inner[input]
  if not (by_weight and by_bias and self.bias and batch and inner[gradOutput]) then return nil end
  if batch:dim() ~= 2 then return nil end
  local gradient = inner[gradOutput]:t()
  by_weight:addmm(scale or 1, gradient, batch)
  return by_bias:addmv(scale or 1, gradient, ones_for(self, input))
end)

override(nn.SplitTable, "updateGradInput", function(self, input, gradOutput)
  local whole, dimension = inner[self.gradInput], self.dimension
  if not (whole and inner[input]) or self.nInputDims then return nil end
  local slices, gradients = {}, {}
  for i = 1, whole:resizeAs(inner[input]):size(dimension) do
    slices[i], gradients[i] = whole:select(dimension, i), inner[gradOutput[i]]
    if not gradients[i] then return nil end
  end
  gpu.copyEach(slices, gradients)
  return self.gradInput
end)

-- nn sums a batch's gradients by writing to an expanded tensor, which on a GPU keeps only one.
override(nn.CAdd, "accGradParameters", function(self, _, gradOutput, scale)
  local bias, sum = self.bias, gradOutput
  if not inner[sum] or bias:nElement() == sum:nElement() then return nil end
  if bias:dim() ~= sum:dim() then
    bias, sum = bias:view(1, -1), sum:contiguous():view(sum:size(1), -1)
  end
  for dimension = 1, bias:dim() do
    if bias:size(dimension) == 1 then sum = sum:sum(dimension) end
  end
  return self.gradBias:add(scale or 1, sum)
end)
