-- Everyday operations beside PyTorch and beside the floor: a device copy for the large ones, an
-- empty launch for the small ones.
local Network = require "examples.network"
local ffi = require "ffi"
local gpu = require "gpu"
local measure = require "bench.measure"

local SIDE, GiB = 2 ^ 14, 2 ^ 30

ffi.cdef [[
  int floor_open(void);
  int floor_launch(int calls);
  int floor_copy(int calls, void *target, const void *source, size_t bytes);
]]
ffi.load("libcuda.so.1", true)
local floor = ffi.load(os.getenv "GPU_BUILD" .. "/floor.so")
local pytorch = measure.peer "python3 bench/operations.py"
print(gpu.use(1).name)
assert(floor.floor_open() == 0)

--- The host's speed drifts by a quarter within seconds, so the two take turns, 21 times.
---@param fn function one call of ours
---@param floor_calls fun(calls: integer): integer
---@param calls integer
---@return number seconds, number ratio the medians of our time, and of that over the floor's
local function beside_floor(fn, floor_calls, calls)
  local times, ratios = {}, {}
  for run = 0, 21 do
    local start = measure.clock()
    assert(floor_calls(calls) == 0)
    local middle = measure.clock()
    for _ = 1, calls do
      fn()
    end
    gpu.synchronize()
    local ours = measure.clock() - middle
    if run > 0 then
      times[run], ratios[run] = ours / calls, ours / (middle - start)
    end
  end
  return measure.median(times), measure.median(ratios)
end

local function beside_pytorch(name, seconds)
  return pytorch[name] and ("%.2f×"):format(pytorch[name] / seconds) or "no PyTorch"
end

local a, b, out = gpu.randn(SIDE, SIDE), gpu.randn(SIDE, SIDE), gpu.empty(SIDE, SIDE)
local halves, halves_out = a:to "bfloat16", gpu.empty(SIDE, SIDE, { dtype = "bfloat16" })
local line, row, short_rows = gpu.empty(SIDE), b[1], a:view(-1, 1024)

local function copy(calls) return floor.floor_copy(calls, out:pointer(), a:pointer(), GiB) end

print "\n| 2^28 elements | GB/s | Share of a device copy's | Speed beside PyTorch |"
print "| --- | --- | --- | --- |"
-- Each with the GiB that it has to read and write.
for _, case in ipairs {
  { "add", 3, function() out:add(a, b) end },
  { "add a row", 2, function() out:add(a, row) end },
  { "tanh", 2, function() out:tanh(a) end },
  { "scale, bfloat16", 1, function() halves_out:mul(halves, 3) end },
  { "convert to bfloat16", 1.5, function() halves_out:copy(a) end },
  { "transposed copy", 2, function() out:copy(a:t()) end },
  { "sum", 1, function() a:sum() end },
  { "sum of each row", 1, function() line:sum(a, 2) end },
  { "sum of each column", 1, function() line:sum(a, 1) end },
  { "max", 1, function() a:max() end },
  { "softmax, rows of 16384", 2, function() out:softmax(a) end },
  { "softmax, rows of 1024", 2, function() out:softmax(short_rows) end },
} do
  local name, seconds, ratio = case[1], beside_floor(case[3], copy, 10)
  local share = case[2] / 2 / ratio
  print(
    ("| %s | %.0f | %.0f%% | %s |"):format(
      name,
      case[2] * GiB / seconds / 1e9,
      100 * share,
      beside_pytorch(name, seconds)
    )
  )
end

local x, y = gpu.ones(1024), gpu.ones(1024)
local network, batch = Network.new(784, 512, 10), gpu.randn(128, 784)
local targets = gpu.zeros(128, 10):scatter(2, gpu.empty(128, 1, { dtype = "int64" }):random(10), 1)
local function step()
  network:backward(batch, targets)
  network.parameters:add(-0.01 / 128, network.gradient)
end

print "\n| Small work | µs | In empty launches | Speed beside PyTorch |"
print "| --- | --- | --- | --- |"
for _, case in ipairs {
  { "add in place", 2000, function() x:add(y) end },
  { "add, allocating", 2000, function() return x + y end },
  { "SGD step", 100, step },
  { "SGD step, captured", 100, (gpu.capture(step)) },
} do
  local name, seconds, ratio = case[1], beside_floor(case[3], floor.floor_launch, case[2])
  print(
    ("| %s | %.2f | %.2f | %s |"):format(name, seconds * 1e6, ratio, beside_pytorch(name, seconds))
  )
end
