-- Times gpu.linalg beside torch.linalg, each call with its wait, and compares their residuals.
local ask_python = require "bench.python"
local gpu = require "gpu"
local measure = require "bench.measure"
local new_random = require "spec.support.random"

local parser = require "argparse"("bench/linalg.lua", "Times gpu.linalg beside PyTorch.")
parser:argument("names", "Time only these functions."):args "*"
parser:option("--device", "A GPU, or cpu.", "1")
parser:option("--seed", "Draws sizes near the listed ones; 0 keeps those.", "0"):convert(tonumber)
parser:option("--dtypes", "float32, float64 or both.", "float32,float64")
parser:option("--largest", "Leaves out matrices with more columns.", "16384"):convert(tonumber)
parser:option("--seconds", "How long to repeat each call.", "0.01"):convert(tonumber)
local options = parser:parse()

-- Batch, rows, columns, and the columns of b.
local SQUARES = "1e5,4 5e4,14 1e4,32 500,64 64,256 8,1024 1,32 1,256 1,1024 1,4096"
local SPECTRA = "1e4,4 5000,14 1000,32 16,64 1,32 1,64 1,256 1,1024"
local SHAPES = {
  { "cholesky", SQUARES .. " 1,16384" },
  { "solve", SQUARES .. " 1,1024,1024,1024 1,16384" },
  { "solveTriangular", SQUARES .. " 1e4,32,32,32 1,1024,1024,1024 1,4096,4096,4096" },
  { "inverse", SQUARES },
  { "slogdet", SQUARES },
  { "qr", "200,4 200,32 16,256 1,32 1,256 1,1024 1,4096 1,1e6,8 1,20000,512 1,256,4096" },
  { "lstsq", "1e4,16,4 500,128,32 1,100,10 1,1000,200 1,1e5,16 1,20000,512,10 1,4096,2048" },
  { "eigh", SPECTRA .. " 32,128 1,4096" },
  { "svd", SPECTRA .. " 1e4,8,3 4,128 1,20000,256" },
}

local function t(a) return a:transpose(-1, -2) end

--- Operands that are the same in kind as the peer's, and not near to singular.
local function draw(row)
  local function normal(...) return gpu.randn({ ... }, { dtype = row.dtype }) end
  local a = normal(row.batch, row.rows, row.columns)
  local function plus_identity(x, times)
    return x:add(gpu.eye(row.rows, { dtype = row.dtype }):mul(times))
  end
  if row.name == "cholesky" then
    a = plus_identity((a * t(a)):div(row.rows), 1)
  elseif row.name == "eigh" then
    a = gpu.add(a, t(a))
  elseif row.name == "solveTriangular" then
    a = plus_identity(a:div(row.rows):tril(), 3)
  elseif row.batch > 1 and row.rows == row.columns and row.name ~= "svd" then
    a = plus_identity(a, 3 * row.rows ^ 0.5):flip(2)
  end
  return a, row.count and normal(row.batch, row.rows, row.count)
end

local function times_diagonal(a, values) return gpu.cmul(a, values:unsqueeze(2):expandAs(a)) end
local function relative(difference, scale) return difference:norm() / scale end
local function of_solution(a, b, x) return relative(a * x - b, a:norm() * x:norm()) end

--- Of the first matrix, in float64. Results follow the operands.
local RESIDUALS = {
  solve = of_solution,
  solveTriangular = of_solution,
  cholesky = function(a, l) return relative((l * t(l)):csub(a):tril(), gpu.tril(a):norm()) end,
  inverse = function(a, x) return of_solution(a, gpu.eye(a:size(2), { dtype = "float64" }), x) end,
  qr = function(a, q, r) return relative(q * r - a, a:norm()) end,
  lstsq = function(a, b, x) return relative(t(a) * (a * x - b), a:norm() * b:norm()) end,
  eigh = function(a, w, v) return relative(times_diagonal(v, w) * t(v) - a, a:norm()) end,
  svd = function(a, u, s, vt) return relative(times_diagonal(u, s) * vt - a, a:norm()) end,
}

local function run(row)
  local operands, results, times, total = { draw(row) }, nil, {}, 0
  while #times < 2 or total < options.seconds and #times < 30 do
    for _, result in ipairs(results or {}) do
      result:free()
    end
    gpu.synchronize()
    local start = measure.clock()
    results = { gpu.linalg[row.name](unpack(operands)) }
    gpu.synchronize()
    times[#times + 1] = measure.clock() - start
    total = total + (#times > 1 and times[#times] or 0)
  end
  table.remove(times, 1)
  local firsts = {}
  for _, list in ipairs { operands, results } do
    for _, tensor in ipairs(list) do
      firsts[#firsts + 1] = tensor:narrow(1, 1, 1):double()
    end
  end
  return measure.median(times), RESIDUALS[row.name] and RESIDUALS[row.name](unpack(firsts)) or 0
end

local rows, random = {}, new_random(options.seed + 1)
local chosen = " " .. table.concat(options.names, " ") .. " "
for dtype in options.dtypes:gmatch "%w+" do
  for _, entry in ipairs(SHAPES) do
    local name = entry[1]
    for text in entry[2]:gmatch "%S+" do
      local sizes, factor = {}, options.seed == 0 and 1 or 0.6 + 0.8 * random()
      for size in text:gmatch "[^,]+" do
        sizes[#sizes + 1] = math.ceil(tonumber(size) * (#sizes > 0 and factor or 1))
      end
      local row = { name = name, dtype = dtype, batch = sizes[1], rows = sizes[2] }
      row.columns = sizes[3] or sizes[2]
      row.count = (name:find "solve" or name == "lstsq") and (sizes[4] or 1) or nil
      local is_chosen = #options.names == 0 or chosen:find(" " .. name .. " ")
      if is_chosen and row.columns <= options.largest then rows[#rows + 1] = row end
    end
  end
end

local device = gpu.use(options.device)
local theirs =
  ask_python("linalg", { rows = rows, device = device.kind, seconds = options.seconds })
-- A GPU's pool grows slowly, and only once in a program's life.
if device.kind == "cuda" then gpu.empty(math.floor(gpu.memory().free / 16)):free() end
print(device.name)
print "| Function | dtype | Sizes | µs | PyTorch µs | Speed | Residual | PyTorch's |"
print "| --- | --- | --- | --- | --- | --- | --- | --- |"
for i, row in ipairs(rows) do
  local seconds, residual = run(row)
  local sizes = ("%d of %d×%d"):format(row.batch, row.rows, row.columns)
  print(
    ("| %s | %s | %s | %.0f | %.0f | %.2f× | %.1e | %.1e |"):format(
      row.name,
      row.dtype,
      sizes .. (row.count and "; " .. row.count or ""),
      seconds * 1e6,
      theirs[i][1] * 1e6,
      theirs[i][1] / seconds,
      residual,
      theirs[i][2]
    )
  )
  io.stdout:flush()
  collectgarbage()
end
