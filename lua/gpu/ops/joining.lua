-- Repeating tensors, and cutting them into views.
local common = require "gpu.ops.common"
local gpu = require("gpu.native").functions

local fail, match, shape = common.fail, common.match, common.shape

local joining = {}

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

joining.split = cutter("size", function(length) return length end)
joining.chunk = cutter("count", function(count, size) return math.ceil(size / count) end)

--- Copies through two strided views, looping over the dimensions that a view has no room for.
---@param to gpu.Tensor
---@param from gpu.Tensor
---@param axes {size: integer, to: integer, from: integer}[] sizes, with the strides in each tensor
local function copy_along(to, from, axes)
  if #axes > common.MAX_RANK then
    local axis = table.remove(axes)
    for i = 0, axis.size - 1 do
      local to_part = common.strided(to, i * axis.to, { 1 }, { 1 })
      copy_along(to_part, common.strided(from, i * axis.from, { 1 }, { 1 }), axes)
    end
    axes[#axes + 1] = axis
    return
  end
  local sizes, to_strides, from_strides = { 1 }, { 1 }, { 1 }
  for d, axis in ipairs(axes) do
    sizes[d], to_strides[d], from_strides[d] = axis.size, axis.to, axis.from
  end
  common.strided(to, 0, sizes, to_strides):copy(common.strided(from, 0, sizes, from_strides))
end

function joining.repeatTensor(...)
  local usage, first, second = "([result,] tensor, counts...)", ...
  local result, tensor = match(usage, "tT", first, gpu.isTensor(second) and second or nil)
  local counts = { select(result and 3 or 2, ...) }
  if #counts == 1 and type(counts[1]) == "table" then counts = counts[1] end
  local added = #counts - tensor:dim()
  if tensor:dim() == 0 then fail "an empty tensor has nothing to repeat" end
  if added < 0 then
    fail("a %s tensor needs at least %d counts, not %d", shape(tensor), tensor:dim(), #counts)
  end
  local sizes = {}
  for d = 1, #counts do
    local size = d > added and tensor:size(d - added) or 1
    sizes[d] = (common.integer(counts[d], "a count", 0) + 0.0) * size -- a float cannot wrap
  end
  return common.build(result, { tensor }, sizes, function(out)
    local axes = {}
    for d = #counts, 1, -1 do
      local size, stride = d > added and tensor:size(d - added) or 1, out:stride(d)
      if size > 1 then
        axes[#axes + 1] = { size = size, to = stride, from = tensor:stride(d - added) }
      end
      if counts[d] > 1 then axes[#axes + 1] = { size = counts[d], to = size * stride, from = 0 } end
    end
    copy_along(out, tensor, axes)
  end)
end

return joining
