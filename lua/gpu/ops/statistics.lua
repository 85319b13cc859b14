-- mode, built from a sort, running sums and scatters.
local common = require "gpu.ops.common"
local gpu = require("gpu.native").functions

local deliver, fail, match = common.deliver, common.fail, common.match

local statistics = {}

--- Refuses, before anything has changed, a result of the wrong dtype or device.
---@param result gpu.Tensor?
---@param dtype gpu.Dtype
---@param operand gpu.Tensor
local function check_result(result, dtype, operand)
  if result then gpu.empty(0, { dtype = dtype, device = operand:device() }).new(result) end
end

---@param sizes integer[]
---@param operand gpu.Tensor
local function int64_zeros(sizes, operand)
  return gpu.zeros(sizes, { dtype = "int64", device = operand:device() })
end

function statistics.mode(...)
  local values, indices, tensor, dimension =
    match("([values, indices,] tensor [, dimension])", "ttTn", ...)
  if indices and not values and indices:dtype() == tensor:dtype() then
    values, indices = indices, nil
  end
  check_result(values, tensor:dtype(), tensor)
  check_result(indices, "int64", tensor)
  dimension = common.dimension(dimension or -1, tensor:dim())
  local size = tensor:size(dimension)
  if size == 0 then fail("dimension %d has no elements", dimension) end

  -- Number the runs of equal elements, count each, and find where the longest ends.
  local sorted, origins = tensor:sort(dimension)
  local starts = int64_zeros(tensor:size(), tensor):fill(1)
  local earlier = sorted:narrow(dimension, 1, size - 1)
  -- NaNs come last, and make one run.
  local changes = sorted:narrow(dimension, 2, size - 1):ne(earlier):cmul(earlier:eq(earlier))
  starts:narrow(dimension, 2, size - 1):copy(changes)
  local runs = gpu.cumsum(starts, dimension)
  local lengths = starts:zero():scatterAdd(dimension, runs, starts.new(1):fill(1))
  local _, longest = lengths:max(dimension)
  local last = runs:cumsum(lengths, dimension):gather(dimension, longest)
  return deliver(values, sorted:gather(dimension, last)),
    deliver(indices, origins:gather(dimension, last))
end

return statistics
