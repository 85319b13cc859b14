-- What the shaping functions share: checks, and the making of results.
local native = require "gpu.native"

local common = {
  MAX_RANK = 8,
  match = native.internal.matchArguments,
  dimension = native.internal.checkDimension,
  integer = native.internal.checkInteger,
  isRecording = native.internal.isRecording,
}

local resize_result = native.internal.resizeResult
local unpack = table.unpack or unpack

--- Raises a cause, to which gpu.ops adds the name of the call.
---@param format string
function common.fail(format, ...) error(format:format(...), 0) end

---@param tensor gpu.Tensor
---@return string text such as "2x3"
function common.shape(tensor)
  return tensor:dim() == 0 and "0-dimensional" or table.concat(tensor:size(), "x")
end

--- A view of the tensor's storage that starts `skip` elements after the tensor does.
---@param tensor gpu.Tensor
---@param skip integer
---@param sizes integer[]
---@param strides integer[]
---@return gpu.Tensor
function common.strided(tensor, skip, sizes, strides)
  return tensor.new():set(tensor, tensor:storageOffset() + skip, sizes, strides)
end

--- Hands a computed tensor over. Unlike `resize`, this keeps a view to its own elements.
---@param result gpu.Tensor? the caller's tensor, which is resized and returned
---@param computed gpu.Tensor
---@return gpu.Tensor
function common.deliver(result, computed)
  return result and resize_result(result, computed:size()):copy(computed) or computed
end

--- Has `write` fill a contiguous tensor of the operands' kind that shares no memory with them.
---@param result gpu.Tensor? the caller's tensor, which is resized and returned
---@param operands gpu.Tensor[]
---@param sizes integer[]
---@param write fun(out: gpu.Tensor)
---@return gpu.Tensor
function common.build(result, operands, sizes, write)
  local model, direct = operands[1], result and result:isContiguous()
  -- `new` refuses to view a tensor of another dtype or device.
  if result then model.new(result) end
  for _, operand in ipairs(operands) do
    model.new(operand)
    if result and operand:storageId() == result:storageId() then direct = false end
  end
  local out = direct and result and resize_result(result, sizes) or model.new(unpack(sizes))
  if out:nElement() > 0 then write(out) end
  if not result or direct then return out end
  common.deliver(result, out)
  out:free()
  return result
end

return common
