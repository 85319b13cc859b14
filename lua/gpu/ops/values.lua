-- unique.
local common = require "gpu.ops.common"
local gpu = require("gpu.native").functions

local match = common.match

local values = {}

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
