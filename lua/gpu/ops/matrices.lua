-- Diagonals and cross products.
local common = require "gpu.ops.common"
local gpu = require("gpu.native").functions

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

function matrices.cross(...)
  local result, a, b, dimension = match("([result,] a, b [, dimension])", "tTTn", ...)
  if not a:isSameSizeAs(b) then fail("sizes %s and %s do not match", shape(a), shape(b)) end
  for d = 1, a:dim() do
    if not dimension and a:size(d) == 3 then dimension = d end
  end
  if not dimension then fail("a %s tensor has no dimension of size 3", shape(a)) end
  dimension = common.dimension(dimension, a:dim())
  if a:size(dimension) ~= 3 then
    fail("dimension %d of a %s tensor does not have a size of 3", dimension, shape(a))
  end
  local function component(tensor, i) return tensor:narrow(dimension, i % 3 + 1, 1) end
  return common.build(result, { a, b }, a:size(), function(out)
    for i = 0, 2 do
      component(out, i)
        :cmul(component(a, i + 1), component(b, i + 2))
        :csub(gpu.cmul(component(a, i + 2), component(b, i + 1)))
    end
  end)
end

return matrices
