-- Cutting tensors into views.
local common = require "gpu.ops.common"

local match = common.match

local cutting = {}

--- Makes `split` or `chunk`.
---@param noun string what its number is
---@param length_of fun(number: integer, size: integer): integer the length of a piece
local function cutter(noun, length_of)
  local usage = ("([table,] tensor, %s [, dimension])"):format(noun)
  return function(...)
    local reuses = type((...)) == "table"
    local pieces = reuses and (...) or {}
    local tensor, number, dimension = match(usage, "TNn", select(reuses and 2 or 1, ...))
    number = common.integer(number, "the " .. noun, 1)
    dimension = common.dimension(dimension or 1, tensor:dim())
    for key in pairs(pieces) do
      pieces[key] = nil
    end
    local size = tensor:size(dimension)
    local length = math.max(length_of(number, size), 1)
    for start = 1, size, length do
      pieces[#pieces + 1] = tensor:narrow(dimension, start, math.min(length, size - start + 1))
    end
    return pieces
  end
end

cutting.split = cutter("size", function(length) return length end)
cutting.chunk = cutter("count", function(count, size) return math.ceil(size / count) end)

return cutting
