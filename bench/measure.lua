-- What the benchmarks share: clocks and medians.
local ffi = require "ffi"
local gpu = require "gpu"

ffi.cdef "int clock_gettime(int clock, long *seconds_and_nanoseconds);"

local measure = { WALL_TIME = 1, THREAD_TIME = 3 } -- Linux's numbers for its clocks

local now = ffi.new "long[2]"

---@param clock? integer
---@return number seconds
function measure.clock(clock)
  ffi.C.clock_gettime(clock or measure.WALL_TIME, now)
  return tonumber(now[0]) + tonumber(now[1]) * 1e-9
end

---@param values number[]
---@return number
function measure.median(values)
  table.sort(values)
  return values[math.ceil(#values / 2)]
end

--- The median of 7 runs of `calls` calls, after one to warm up, on the host's clock.
---@param fn function
---@param calls integer
---@return number seconds for one call, the wait for the device included
function measure.per_call(fn, calls)
  local runs = {}
  for run = 0, 7 do
    gpu.synchronize()
    local start = measure.clock()
    for _ = 1, calls do
      fn()
    end
    gpu.synchronize()
    if run > 0 then runs[run] = (measure.clock() - start) / calls end
  end
  return measure.median(runs)
end

return measure
