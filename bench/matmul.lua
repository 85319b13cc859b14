-- Times the matrix product from Lua beside cuBLAS called from C, and prints ratios and errors.
--
--   make bench-matmul [ARGS="--plot docs/matmul.svg"]
local ffi = require "ffi"
local gpu = require "gpu"
local inputs = require "bench.matmul.inputs"
local measure = require "bench.measure"
local peer = require "bench.peer"
local plot = require "bench.matmul.plot"

local SECONDS_PER_ROUND, MOST_CALLS = 0.004, 2000
local REST_MICROSECONDS = 150000

ffi.cdef "int usleep(unsigned microseconds);"

---@class Case
---@field shape integer[] m, n, k, and the size of the batch if there is one
---@field type string a dtype, or "tf32"
---@field family? string of bench/matmul/inputs.lua
---@field transpose? "a"|"b"|"ab"
---@field target? number

---@param case Case
local function operands(case)
  local m, n, k, batch = case.shape[1], case.shape[2], case.shape[3], case.shape[4]
  local a, b = inputs.families[case.family or "normal"](m * (batch or 1), n * (batch or 1), k)
  if batch then
    a, b = a:view(batch, m, k), b:view(k, batch, n):transpose(1, 2):contiguous()
  end
  local transpose, dtype = case.transpose or "", case.type == "tf32" and "float32" or case.type
  if transpose:find "a" then a = a:t():contiguous():t() end
  if transpose:find "b" then b = b:t():contiguous():t() end
  return a:to(dtype), b:to(dtype)
end

---Seconds per call for each contender. They take turns to go first, as the clock sags under load.
---@param contenders (fun(calls: integer): number)[]
local function race(contenders)
  local calls, times = {}, {}
  for i, contender in ipairs(contenders) do
    contender(1)
    calls[i], times[i] = math.min(math.ceil(SECONDS_PER_ROUND * 2 / contender(2)), MOST_CALLS), {}
    contender(calls[i])
  end
  -- Short calls are bound by the host, whose speed wanders.
  for round = 1, calls[1] > 20 and 21 or 7 do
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
  gpu.synchronize()
  ffi.C.usleep(REST_MICROSECONDS)
  return race({ contender })[1]
end

local function repeatedly(call)
  return function(calls)
    gpu.synchronize()
    return (gpu.time(function()
      for _ = 1, calls do
        call()
      end
    end))
  end
end

---@param case Case
local function compare(case)
  local a, b = operands(case)
  local precision = case.type == "tf32" and "tf32" or "full"
  local plain = { precision = precision }
  local c = gpu.matmul(a, b, plain)
  local into = { precision = precision, out = c }
  local function theirs(calls) return peer.multiply(c, a, b, calls, precision) end
  local in_place = repeatedly(function() gpu.matmul(a, b, into) end)
  local allocating = repeatedly(
    function() return precision == "full" and a * b or gpu.matmul(a, b, plain) end
  )
  local kernel = gpu.matmulKernel(a, b, plain)
  local times
  if kernel == "split" or kernel == "aligned" then
    -- These draw more power than cuBLAS's kernels, which must not inherit the lower clock.
    times = { after_a_rest(theirs), after_a_rest(in_place), after_a_rest(allocating) }
  else
    times = race { theirs, in_place, allocating }
  end
  local reference = inputs.reference(a, b)
  local our_error = inputs.error(gpu.matmul(a, b, plain), reference)
  peer.multiply(c, a, b, 1, precision)
  local operations = 2 * c:nElement() * case.shape[3]
  return {
    kernel = kernel,
    seconds = times[3],
    rate = operations / times[3] / 1e12,
    peer_seconds = times[1],
    peer_rate = operations / times[1] / 1e12,
    ratio = times[1] / times[3],
    ratio_in_place = times[1] / times[2],
    error = our_error,
    peer_error = inputs.error(c, reference),
  }
end

local function print_row(cells) print("| " .. table.concat(cells, " | ") .. " |") end

local function shape_name(shape)
  return (shape[4] and shape[4] .. " of " or "") .. table.concat(shape, "×", 1, 3)
end

---@param case Case
local function report(case)
  local result, target = compare(case), case.target or 0.97
  local name = shape_name(case.shape)
  if case.transpose then name = name .. case.transpose:gsub(".", " %0ᵀ") end
  if case.family then name = name .. ", " .. case.family end
  local function ratio(value) return ("%.2f%s"):format(value, value < target and " ✗" or "") end
  -- float64 is the reference, so it has no error to show.
  local function figure(value) return case.type == "float64" and "" or ("%.1e"):format(value) end
  print_row {
    name,
    case.type,
    result.kernel,
    ("%.1f"):format(result.seconds * 1e6),
    ("%.1f"):format(result.peer_seconds * 1e6),
    ("%.3g"):format(result.rate),
    ratio(result.ratio),
    ratio(result.ratio_in_place),
    target,
    figure(result.error),
    figure(result.peer_error),
  }
  collectgarbage()
end

local function cube(size) return { size, size, size } end

-- Each shape is run in every type, against these targets where they are above cuBLAS's speed.
local SHAPES = {
  { cube(1024) },
  { cube(2048), float32 = 2.2 },
  { cube(4096), float32 = 3 },
  { cube(8192), float32 = 3 },
  { { 4097, 4095, 4099 }, float32 = 2.2, float16 = 2.5, bfloat16 = 2.5 },
  { { 4096, 50257, 768 }, float16 = 2.5, bfloat16 = 2.5 },
  { { 8192, 768, 3072 }, float32 = 2.2 },
  { { 8192, 8192, 128 } },
  { { 512, 512, 65536 } },
  { { 128, 4096, 4096 } },
  { { 16, 4096, 4096 }, float32 = 2 },
  { { 64, 64, 64, 1024 } },
  { { 512, 512, 512, 32 } },
}

local function report_products()
  print_row {
    "m×n×k",
    "type",
    "kernel",
    "µs",
    "cuBLAS µs",
    "TFLOP/s",
    "ratio",
    "with `out`",
    "target",
    "error",
    "cuBLAS error",
  }
  print(("| --- "):rep(11) .. "|")
  for _, size in ipairs { 32, 128 } do
    report { shape = cube(size), type = "float32", target = 2.5 }
  end
  for _, size in ipairs { 4096, 8192 } do
    for _, transpose in ipairs { "a", "b", "ab" } do
      report { shape = cube(size), type = "float32", transpose = transpose, target = 3 }
    end
  end
  for _, family in ipairs { "heavy-tailed", "scaled along k" } do
    report { shape = cube(4096), type = "float32", family = family, target = 1.5 }
  end
  for _, type in ipairs { "float32", "tf32", "float16", "bfloat16", "float64" } do
    for _, row in ipairs(SHAPES) do
      report { shape = row[1], type = type, target = row[type] }
    end
  end
end

---The split kernel's speed depends on the data: these take two parts, three, and multiply-adds.
local function report_verdicts()
  local families = { "normal", "heavy-tailed", "constant" }
  print("\n| m×n×k | " .. table.concat(families, " | ") .. " |\n" .. ("| --- "):rep(4) .. "|")
  for _, row in ipairs(SHAPES) do
    local cells = { shape_name(row[1]) }
    for _, family in ipairs(families) do
      local result = compare { shape = row[1], type = "float32", family = family }
      if result.kernel == "split" then table.insert(cells, ("%.2f"):format(result.ratio)) end
      collectgarbage()
    end
    if #cells > 1 then print_row(cells) end
  end
end

local function draw(path)
  local ours, wide, theirs =
    { name = "gpu" }, { name = "gpu, heavy-tailed data" }, { name = "cuBLAS" }
  for i, size in ipairs { 128, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192 } do
    local result = compare { shape = cube(size), type = "float32" }
    ours[i], theirs[i] = { size, result.rate }, { size, result.peer_rate }
    wide[i] =
      { size, compare({ shape = cube(size), type = "float32", family = "heavy-tailed" }).rate }
  end
  local file = assert(io.open(path, "w"))
  assert(
    file:write(
      plot(
        "float32 TFLOP/s against n, for n×n×n on an " .. gpu.current().name,
        { ours, wide, theirs }
      )
    )
  )
  assert(file:close())
end

local device = gpu.use(1)
gpu.manualSeed(1)
-- As in a program that has run for a while, results come from memory that the pool already holds.
gpu.empty(math.floor(device.totalMemory / 4), { dtype = "uint8" }):free()
print(device.name .. "\n")
report_products()
report_verdicts()
if arg[1] == "--plot" then draw(assert(arg[2], "--plot needs a file name")) end
