-- What the adapters share. THNN takes a batch or one sample, and writes into the layer's tensors.

local check = require "gpu.nn.check"
local gpu = require "gpu"

local common = {}

---@param input gpu.Tensor
---@param rank integer of a batch
---@return gpu.Tensor
function common.batch(input, rank)
  if input:dim() == rank then return input end
  if input:dim() ~= rank - 1 then
    local problem = "the input must have %d dimensions, or %d for a batch, but is %s"
    check.fail(problem, rank - 1, rank, check.shape(input))
  end
  return input:unsqueeze(1)
end

---@param tensor gpu.Tensor
---@param what string
---@param sizes integer[]
---@return gpu.Tensor
function common.checkSizes(tensor, what, sizes)
  if not tensor:isSize(sizes) then
    check.fail("%s must be %s, but is %s", what, table.concat(sizes, "x"), check.shape(tensor))
  end
  return tensor
end

---@param gradOutput gpu.Tensor
---@param sizes integer[] of the output, as a batch
---@return gpu.Tensor
function common.gradient(gradOutput, sizes)
  local is_sample = gradOutput:dim() == #sizes - 1 and sizes[1] == 1
  return common.checkSizes(is_sample and gradOutput:unsqueeze(1) or gradOutput, "gradOutput", sizes)
end

---Gives the target a batch's sizes, or its one sample's if the layer's input was no batch.
---@param target gpu.Tensor
---@param sizes integer[]
---@param input gpu.Tensor
---@return gpu.Tensor # the target as a batch
function common.resize(target, sizes, input)
  if input:dim() == #sizes then return target:resize(sizes) end
  return target:resize({ (table.unpack or unpack)(sizes, 2) }):unsqueeze(1)
end

---Moves a batch into the layer's own memory, which scripts share between layers.
---@param target gpu.Tensor
---@param result gpu.Tensor new, and freed here
---@param input gpu.Tensor
function common.store(target, result, input)
  common.resize(target, result:size(), input):copy(result)
  result:free()
end

---The two passes of a layer that is a differentiable function of a batch.
---@param rank integer of a batch
---@param apply fun(x: gpu.Tensor, ...: any): gpu.Tensor gives a new tensor
---@return { updateOutput: function, updateGradInput: function }
function common.derived(rank, apply)
  local differentiate = gpu.grad(function(x, gradOutput, ...)
    local y = apply(x, ...)
    return y:dot(common.gradient(gradOutput, y:size()))
  end)
  return {
    updateOutput = function(input, output, ...)
      common.store(output, apply(common.batch(input, rank), ...), input)
    end,
    updateGradInput = function(input, gradOutput, gradInput, ...)
      local x = common.batch(input, rank):contiguous()
      common.store(gradInput, differentiate(x, gradOutput:detach(), ...), input)
    end,
  }
end

return common
