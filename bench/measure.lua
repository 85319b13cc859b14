-- What the benchmarks share: a clock, medians, and running the programs beside them.
local ffi = require "ffi"
local gpu = require "gpu"

ffi.cdef "int clock_gettime(int clock, long *seconds_and_nanoseconds);"
local MONOTONIC = 1

local measure = {}

local now = ffi.new "long[2]"

---@return number seconds
function measure.clock()
  ffi.C.clock_gettime(MONOTONIC, now)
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

--- Runs a peer, which prints lines of "name seconds". GPU_BUILD is the folder of built programs.
---@param command string
---@return table<string, number>
function measure.peer(command)
  local pipe, times = assert(io.popen(command)), {}
  for line in pipe:lines() do
    local name, seconds = line:match "^(.+) (%S+)$"
    if name then times[name] = tonumber(seconds) end
  end
  pipe:close()
  return times
end

return measure
