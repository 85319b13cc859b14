-- Times every public operation beside PyTorch on a GPU, or NumPy on the CPU, worst first.
local argparse = require "argparse"
local cases = require "bench.operations.cases"
local ffi = require "ffi"
local gpu = require "gpu"
local json = require "dkjson"
local measure = require "bench.measure"
local operands = require "bench.operations.operands"

ffi.cdef [[
  int pipe(int *ends);
  int close(int descriptor);
  int setenv(const char *name, const char *value, int overwrite);
]]

local parser = argparse("bench/operations.lua", "Times operations beside PyTorch or NumPy.")
parser:argument("filter", "Time only the calls that contain one of these texts."):args "*"
parser:option("--device", "A GPU, or cpu.", "1")
parser:option("--seed", "Draws the sizes, layouts and dtypes.", "1"):convert(tonumber)
parser:option("--draws", "Large rows in drawn layouts, for each call.", "1"):convert(tonumber)
parser:option("--rows", "Only these kinds: small, large, drawn, view.", "small,large,drawn,view")
parser:option("--threads", "The CPU's threads.", "1"):convert(tonumber)
parser:option("--batch", "The shortest batch of calls, in milliseconds.", "0.4"):convert(tonumber)
parser:option("--worst", "Print only so many rows."):convert(tonumber)
local options = parser:parse()

local on_cpu = options.device == "cpu"
if on_cpu then ffi.C.setenv("OMP_NUM_THREADS", tostring(options.threads), 1) end
-- One thread's own time does not depend on what else the machine is doing.
local clock = on_cpu and options.threads == 1 and measure.THREAD_TIME or measure.WALL_TIME
local batch_seconds = options.batch / 1e3

--- The peer stays alive, so that the two sides can take turns as the host's speed drifts.
---@return file* requests, file* replies
local function start_peer()
  local ends = ffi.new "int[2]"
  assert(ffi.C.pipe(ends) == 0)
  local command = "python3 bench/operations.py %s %d >/dev/fd/%d"
  local requests =
    io.popen(command:format(on_cpu and "numpy cpu" or "torch cuda", clock, ends[1]), "w")
  local replies = io.open("/dev/fd/" .. ends[0])
  ffi.C.close(ends[0])
  ffi.C.close(ends[1])
  return assert(requests), assert(replies)
end

local requests, replies = start_peer()
local function reply() return json.decode((assert(replies:read(), "the peer has ended"))) end

--- The median of 5 batches, or of fewer where one call is long.
---@param call function
---@param is_quick boolean whether LuaJIT's compiling of the loop would show
---@return number
local function seconds_per_call(call, is_quick)
  local function batch(calls)
    local start = measure.clock(clock)
    for _ = 1, calls do
      call()
    end
    gpu.synchronize()
    return measure.clock(clock) - start
  end
  batch(is_quick and 256 or 0)
  local calls, times = 1, { batch(1) }
  while times[1] < batch_seconds do
    calls = 2 * calls
    times[1] = batch(calls)
  end
  for i = 2, times[1] < 4 * batch_seconds and 5 or times[1] < 40 * batch_seconds and 3 or 1 do
    times[i] = batch(calls)
  end
  return measure.median(times) / calls
end

--- The peer's entry in a case or in its setup. NumPy's is PyTorch's unless it is given.
local function for_peer(texts)
  if on_cpu and texts[3] ~= nil then return texts[3] end
  return texts[2]
end

---@param case bench.Case
---@param row bench.Row
---@param kind string
---@return number ours, number theirs
local function time_both(case, row, kind)
  jit.flush() -- the peer's loop is new too; one trace for all rows would leave it at every call
  collectgarbage()
  local call = operands.bind(case, row)
  local result = call()
  -- The peer reuses one block at once. We go round several, which a process faults in once.
  if on_cpu and gpu.isTensor(result) then
    for _ = 1, math.min(2 ^ 27 / (result:nElement() * result:elementSize()), 2 ^ 13) do
      result:clone()
    end
    collectgarbage()
  end
  local ours = seconds_per_call(call, kind == "small" or kind == "view")
  local request = {
    call = for_peer(case),
    setup = case.setup and for_peer(case.setup),
    statement = case.statement,
    tensors = row.tensors,
    numbers = row.numbers,
    batch_seconds = batch_seconds,
  }
  requests:write(json.encode(request), "\n")
  requests:flush()
  local answer = reply()
  if answer.error then error("the peer failed: " .. answer.error, 0) end
  if answer.count and gpu.isTensor(result) and not case.size_varies then
    assert(answer.count == result:nElement(), "the peer's result has another size")
  end
  return ours, answer.seconds
end

local bar = on_cpu and 0.5 or 0.9

--- A row under the bar gets the median of three timings, so that a stall of the host is not listed.
---@param case bench.Case
---@param row bench.Row
---@param kind string
---@return number ours, number theirs
local function time_row(case, row, kind)
  local timings = { { time_both(case, row, kind) } }
  if timings[1][2] / timings[1][1] >= bar then return timings[1][1], timings[1][2] end
  timings[2], timings[3] = { time_both(case, row, kind) }, { time_both(case, row, kind) }
  table.sort(timings, function(a, b) return a[2] / a[1] < b[2] / b[1] end)
  return timings[2][1], timings[2][2]
end

local function name_of(case)
  return ("`%s`%s"):format(case[1], case.title and ", " .. case.title or "")
end

local function is_chosen(case)
  for _, text in ipairs(options.filter) do
    if name_of(case):find(text, 1, true) then return true end
  end
  return #options.filter == 0
end

local device = gpu.use(options.device)
gpu.manualSeed(options.seed)
-- A GPU's pool grows slowly, and only once in a program's life.
if not on_cpu then gpu.empty(math.floor(gpu.memory().free / 4), { dtype = "uint8" }):free() end
local peer = (on_cpu and "NumPy " or "PyTorch ") .. reply().version

local results, failures = {}, {}
for _, case in ipairs(cases) do
  for _, kind in
    ipairs(
      is_chosen(case) and for_peer(case) and (case.rows or { "small", "large", "drawn" }) or {}
    )
  do
    for draw = 1, not options.rows:find(kind) and 0 or kind == "drawn" and options.draws or 1 do
      local row = operands.draw(case, kind, options.seed * 1000 + draw, on_cpu and "cpu" or "gpu")
      local timed, ours, theirs = pcall(time_row, case, row, kind)
      local title = name_of(case) .. " | " .. row.label
      if timed then
        results[#results + 1] = { title = title, kind = kind, ours = ours, speed = theirs / ours }
      else
        failures[#failures + 1] = title .. ": " .. ours
      end
    end
  end
end
requests:close()

table.sort(results, function(a, b) return a.speed < b.speed end)
print(("%s beside %s, seed %d\n"):format(device.name, peer, options.seed))
print "| Speed | µs | Call | Operands |\n| --- | --- | --- | --- |"
for i = 1, math.min(options.worst or #results, #results) do
  print(
    ("| %.2f× | %.1f | %s |"):format(results[i].speed, results[i].ours * 1e6, results[i].title)
  )
end

print(("\n| Rows | Count | Geometric mean | Worst | Under %.1f× |"):format(bar))
print "| --- | --- | --- | --- | --- |"
for _, kinds in ipairs { "small", "large", "drawn", "small, large and drawn", "view" } do
  local count, logarithms, worst, under = 0, 0, math.huge, 0
  for _, result in ipairs(results) do
    if kinds:find(result.kind) then
      count, logarithms = count + 1, logarithms + math.log(result.speed)
      worst, under = math.min(worst, result.speed), under + (result.speed < bar and 1 or 0)
    end
  end
  if count > 0 then
    local mean = math.exp(logarithms / count)
    print(("| %s | %d | %.2f× | %.2f× | %d |"):format(kinds, count, mean, worst, under))
  end
end
io.stdout:flush()
if #failures > 0 then error("some rows failed:\n" .. table.concat(failures, "\n"), 0) end
