-- logSumExp and unique.
local common = require "gpu.ops.common"
local gpu = require("gpu.native").functions

local fail, match = common.fail, common.match

local values = {}

function values.logSumExp(...)
  local usage = "(tensor) or ([result,] tensor, dimension)"
  local result, tensor, dimensions = match(usage, select("#", ...) > 1 and "tTD" or "tT", ...)
  local dtype = tensor:dtype()
  if not dtype:find "float" then
    fail('needs a floating dtype, not %s. Convert with :to("float32")', dtype)
  end
  if result then tensor.new(result) end
  local x = dtype == "float64" and tensor or tensor:float()
  if not dimensions then x = x:flatten() end
  local over = common.dimensions(dimensions or 1, x:dim())
  -- Any finite shift gives the same value and gradient; the largest element keeps it in range.
  local shift = x:nElement() > 0 and x:detach():max(over) or x:detach():sum(over)
  shift:maskedFill(shift:isfinite():eq(0), 0)
  -- The largest element's 1 is left out of the sum, where it would swamp small terms.
  local shifted = x - shift
  local largest = shifted:eq(0)
  local others = shifted:exp():csub(largest):sum(over):add(largest:sum(over):csub(1):typeAs(x))
  local total = gpu.log1p(others):add(shift)
  if not dimensions then return total[1] end
  return common.deliver(result, total:to(dtype))
end

function values.unique(...)
  local sorted = match("(tensor)", "T", ...):flatten():sort()
  local count, options = sorted:size(1), { dtype = "int64", device = sorted:device() }
  if count == 0 then return sorted, gpu.zeros(0, options) end
  -- Where each run of equal elements starts, and where one after the last would. NaNs make one run.
  local is_start = gpu.ones(count + 1, { dtype = "uint8", device = sorted:device() })
  local earlier = sorted:narrow(1, 1, count - 1)
  is_start
    :narrow(1, 2, count - 1)
    :ne(sorted:narrow(1, 2, count - 1), earlier)
    :mul(earlier:eq(earlier))
  local starts = is_start:nonzero():view(-1)
  local firsts = starts:sub(1, -2)
  return sorted:index(1, firsts), starts:sub(2, -1) - firsts
end

return values
