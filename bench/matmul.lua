-- Times the matrix product beside cuBLAS, and prints ratios and errors. ✗ marks a missed target.
--
--   make bench-matmul ARGS="--seed 7 --operands FOLDER"
local gpu = require "gpu"
local inputs = require "bench.matmul.inputs"
local race = require "bench.matmul.race"
local shapes = require "bench.matmul.shapes"

local LEAST_RATIO = 0.9 -- for any shape in any type

local parser = require "argparse"("matmul.lua", "Times the matrix product beside cuBLAS.")
parser:option("--seed", "Draws the shapes and their data.", "1", tonumber)
parser:option("--count", "Shapes in each family.", "16", tonumber)
parser:option("--types", "For the random shapes.", "float32,tf32,float16,bfloat16,float64")
parser
  :option(
    "--operands",
    "A folder of .safetensors files with `a` and `b`, or transposed, `a_t` and `b_t`."
  )
  :count "*"
parser:flag("--all", "Prints every random shape, not only each family's worst.")
parser:flag("--out", "Writes every product into one result, as cuBLAS does.")
local options = parser:parse()

local function print_row(...) print("| " .. table.concat({ ... }, " | ") .. " |") end

local function print_heading(title, ...)
  print("\n" .. title .. "\n")
  print_row(...)
  print(("| --- "):rep(select("#", ...)) .. "|")
end

local function against(ratio, target)
  return ("%.2f%s"):format(ratio, ratio < (target or 0) and " ✗" or "")
end

---@class Result
---@field ratio number cuBLAS's time over ours
---@field shape string
---@field kernel string
---@field microseconds string

---@return Result
local function compare(a, b, precision)
  local rank = a:dim()
  local ours, theirs = race(a, b, precision, options.out)
  collectgarbage()
  return {
    ratio = theirs / ours,
    shape = ("%s%d×%d×%d%s%s"):format(
      rank == 3 and a:size(1) .. " of " or "",
      a:size(rank - 1),
      b:size(rank),
      a:size(rank),
      a:isContiguous() and "" or " aᵀ",
      b:isContiguous() and "" or " bᵀ"
    ),
    kernel = gpu.matmulKernel(a, b, { precision = precision }),
    microseconds = ("%.1f"):format(ours * 1e6),
  }
end

---@param results Result[]
---@return number mean the geometric one
---@return Result worst
local function summarise(results)
  local logarithms, worst = 0, results[1]
  for _, result in ipairs(results) do
    logarithms = logarithms + math.log(result.ratio)
    if result.ratio < worst.ratio then worst = result end
  end
  return math.exp(logarithms / #results), worst
end

local function print_product_heading(title)
  print_heading(
    title,
    "data",
    "m×n×k",
    "kernel",
    "µs",
    "ratio",
    "worst error",
    "cuBLAS's",
    "Frobenius error",
    "cuBLAS's"
  )
end

---@return Result
local function report_product(name, a, b, target)
  local result, reference = compare(a, b), inputs.reference(a, b)
  local ours = a * b
  local theirs = ours:clone()
  require("bench.peer").multiply(theirs, a, b)
  local function errors(measure, floor)
    local own, peers = measure(ours, reference), measure(theirs, reference)
    return ("%.1e%s | %.1e"):format(own, own > math.max(2 * peers, floor) and " ✗" or "", peers)
  end
  print_row(
    name,
    result.shape,
    result.kernel,
    result.microseconds,
    against(result.ratio, target),
    errors(inputs.error, 2 ^ -21),
    errors(inputs.whole_error, 2 ^ -22)
  )
  return result
end

local function report_operands(folder)
  local names, results = {}, {}
  for name in require("lfs").dir(folder) do
    names[#names + 1] = name:match "^(.*)%.safetensors$"
  end
  assert(#names > 0, folder .. " has no .safetensors files")
  table.sort(names)
  print_product_heading("float32 operands of " .. folder)
  for i, name in ipairs(names) do
    local file = gpu.load(("%s/%s.safetensors"):format(folder, name))
    results[i] = report_product(name, file.a or file.a_t:t(), file.b or file.b_t:t(), 1.4)
  end
  local mean, worst = summarise(results)
  print(
    ("\nGeometric mean of %d: %s; worst: %.2f"):format(#results, against(mean, 2.8), worst.ratio)
  )
end

local function report_kinds_of_data()
  print_product_heading "float32, by the kind of data"
  for _, case in ipairs {
    { "normal", 4 },
    { "positive" },
    { "sparse" },
    { "heavy-tailed", 2.1 },
    { "scaled along k", 2.1 },
    { "constant", 2.5 },
    { "one-hot", 2.5 },
    { "0/1", 2.5 },
  } do
    local a, b = inputs.families[case[1]](4096, 4096, 4096)
    report_product(case[1], a, b, case[2])
  end
end

local function report_shapes(type)
  print_heading(
    ("%s, %d random shapes of each family, seed %d"):format(type, options.count, options.seed),
    "family",
    "ratio",
    "worst",
    "its m×n×k",
    "kernel",
    "µs"
  )
  math.randomseed(options.seed)
  for _, family in ipairs(shapes.families) do
    local results = {}
    local function print_result(name, mean, result)
      print_row(
        name,
        mean,
        against(result.ratio, LEAST_RATIO),
        result.shape,
        result.kernel,
        result.microseconds
      )
    end
    for i = 1, options.count do
      local a, b = shapes.operands(shapes.draw(family), type == "tf32" and "float32" or type)
      results[i] = compare(a, b, type == "tf32" and "tf32" or nil)
      if options.all then print_result("", "", results[i]) end
    end
    local mean, worst = summarise(results)
    print_result(family.name, against(mean, type == "float32" and family.target or nil), worst)
  end
end

local device = gpu.use(1)
gpu.manualSeed(options.seed)
-- As in a program that has run for a while, results come from memory that the pool already holds.
gpu.empty(math.floor(device.totalMemory / 4), { dtype = "uint8" }):free()
print(device.name)
for _, folder in ipairs(options.operands) do
  report_operands(folder)
end
report_kinds_of_data()
for type in options.types:gmatch "%w+" do
  report_shapes(type)
end
