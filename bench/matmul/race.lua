-- Times one product from Lua, beside cuBLAS called from C on the same tensors.
local ffi = require "ffi"
local gpu = require "gpu"
local measure = require "bench.measure"
local peer = require "bench.peer"

local SECONDS_PER_ROUND, MOST_CALLS, ROUNDS = 0.002, 300, 7
local LONG_CALL, REST_MICROSECONDS = 500e-6, 100000

ffi.cdef "int usleep(unsigned microseconds);"

---Seconds per call for each contender. They take turns to go first, as the clock sags under load.
---@param contenders (fun(calls: integer): number)[]
---@return number[]
local function take_turns(contenders)
  local calls, times = {}, {}
  for i, contender in ipairs(contenders) do
    calls[i], times[i] = math.min(math.ceil(SECONDS_PER_ROUND * 3 / contender(3)), MOST_CALLS), {}
  end
  for round = 1, ROUNDS do
    for turn = 1, #contenders do
      local i = (round + turn) % #contenders + 1
      times[i][round] = contenders[i](calls[i]) / calls[i]
    end
  end
  for i = 1, #contenders do
    times[i] = measure.median(times[i])
  end
  return times
end

local function after_a_rest(contender)
  ffi.C.usleep(REST_MICROSECONDS)
  return take_turns({ contender })[1]
end

---@param a gpu.Tensor
---@param b gpu.Tensor
---@param precision? "full"|"tf32"
---@param reuses? boolean whether ours writes into one result too, and not into a fresh one
---@return number ours seconds
---@return number theirs seconds for cuBLAS's, into one result
return function(a, b, precision, reuses)
  local options = { precision = precision }
  local c = gpu.matmul(a, b, options)
  if reuses then options.out = c end
  local function theirs(calls) return peer.multiply(c, a, b, calls, precision) end
  local function ours(calls)
    gpu.synchronize()
    return (
      gpu.time(function()
        for _ = 1, calls do
          local _ = (precision or reuses) and gpu.matmul(a, b, options) or a * b
        end
      end)
    )
  end
  theirs(1)
  -- Our long kernels draw more power than cuBLAS's, which must not inherit the lower clock.
  if theirs(1) > LONG_CALL and gpu.matmulKernel(a, b, options) ~= "cublas" then
    return after_a_rest(ours), after_a_rest(theirs)
  end
  return unpack(take_turns { ours, theirs })
end
