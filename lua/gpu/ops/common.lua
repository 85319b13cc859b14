-- What the shaping functions share.
local native = require "gpu.native"

local common = {
  match = native.internal.matchArguments,
  dimension = native.internal.checkDimension,
  integer = native.internal.checkInteger,
}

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

return common
