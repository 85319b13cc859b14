-- Diagonals.
local common = require "gpu.ops.common"

local fail, match, shape = common.fail, common.match, common.shape

local matrices = {}

---@return gpu.Tensor? result, gpu.Tensor tensor, integer k
local function diagonal_arguments(...)
  local result, tensor, k = match("([result,] tensor [, diagonal])", "tTn", ...)
  return result, tensor, common.integer(k or 0, "the diagonal")
end

---@param matrix gpu.Tensor
---@param k integer
---@param length integer
local function diagonal_of(matrix, k, length)
  local down, across = matrix:stride(1), matrix:stride(2)
  return common.strided(matrix, k >= 0 and k * across or -k * down, { length }, { down + across })
end

function matrices.diag(...)
  local result, tensor, k = diagonal_arguments(...)
  if tensor:dim() == 1 then
    local length = tensor:size(1)
    local side = length + math.abs(k)
    return common.build(result, { tensor }, { side, side }, function(out)
      out:zero()
      diagonal_of(out, k, length):copy(tensor)
    end)
  end
  if tensor:dim() ~= 2 then fail("needs a vector or a matrix, not a %s tensor", shape(tensor)) end
  local rows, columns = tensor:size(1) + math.min(k, 0), tensor:size(2) - math.max(k, 0)
  local length = math.max(math.min(rows, columns), 0)
  local function write(out) out:copy(diagonal_of(tensor, k, length)) end
  return common.build(result, { tensor }, { length }, write)
end

return matrices
