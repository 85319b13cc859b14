-- THNN's padding, on gpu.pad. The arguments are those that nn passes.

local check = require "gpu.nn.check"
local common = require "gpu.torch.layers.common"
local truncate = require "gpu.torch.truncate"

---The margins are those before and after each axis, the last axis first. A negative one crops.
---@param rank integer
---@param mode "reflect"|"replicate"
---@return table<string, function>
local function padding(rank, mode)
  return common.derived(rank, function(x, ...)
    local given, margins, kept = truncate { ... }, {}, { {}, {} }
    for dimension = 3, rank do
      local before, after = given[2 * (rank - dimension) + 1], given[2 * (rank - dimension) + 2]
      local first, length = 1 + math.max(-before, 0), x:size(dimension) + before + after
      if length < 1 then check.fail("the margins leave nothing of a %s input", check.shape(x)) end
      margins[dimension] = { math.max(before, 0), math.max(after, 0) }
      kept[dimension] = { first, first + length - 1 }
    end
    return x:pad(margins, mode)[kept]
  end)
end

return {
  SpatialReflectionPadding = padding(4, "reflect"),
  SpatialReplicationPadding = padding(4, "replicate"),
  VolumetricReplicationPadding = padding(5, "replicate"),
}
