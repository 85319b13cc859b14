-- Whole models, written as a user would, beside PyTorch in the same run. Each file of
-- bench/training/ gives a list of cases.
package.path = "examples/?.lua;" .. package.path
local ffi = require "ffi"
local gpu = require "gpu"

local FAMILIES = { "gpt", "resnet", "decoding", "chain" }

---@class bench.Row
---@field work string
---@field ours number seconds
---@field peer string
---@field theirs? number seconds
---@field target number the least ratio
---@field notes? string

---@class bench.Case
---@field name string
---@field run fun(options: { alone: boolean, steps: integer }): bench.Row, bench.Row?

local parser = require "argparse"("bench/training.lua", "Times whole models beside PyTorch.")
parser:argument("patterns", "Only the cases whose names match one of these."):args "*"
parser:option("--device", "A GPU, or cpu.", "1")
parser:option("--steps", "The steps of each training run.", "50"):convert(tonumber)
parser
  :option("--sizes", "Other layers, width, heads, length and vocabulary for GPT-2.")
  :args(5)
  :convert(tonumber)
parser:flag("--alone", "Without PyTorch.")
parser:flag("--list", "Only print the cases' names.")
local options = parser:parse()
if options.steps < 5 then parser:error "--steps must be at least 5" end

local gpt2 = require("bench.training.configs").gpt2
for i, name in ipairs { "n_layer", "n_embd", "n_head", "n_positions", "vocab_size" } do
  gpt2[name] = options.sizes and options.sizes[i] or gpt2[name]
end

local function is_chosen(name)
  for _, pattern in ipairs(options.patterns) do
    if name:find((pattern:gsub("%-", "%%-"))) then return true end
  end
  return #options.patterns == 0
end

local cases = {}
for _, family in ipairs(FAMILIES) do
  for _, case in ipairs(require("bench.training." .. family)) do
    if is_chosen(case.name) then cases[#cases + 1] = case end
    if is_chosen(case.name) and options.list then print(case.name) end
  end
end
if #cases == 0 then parser:error "no case matches; --list names them" end
if options.list then return end

-- No kernel that an earlier run compiled may shorten a first step.
ffi.cdef "char *mkdtemp(char *pattern); int setenv(const char *name, const char *value, int);"
local cache = ffi.new("char[32]", "/tmp/gpu-bench-XXXXXX")
assert(ffi.C.mkdtemp(cache) ~= nil and ffi.C.setenv("XDG_CACHE_HOME", cache, 1) == 0)

print(gpu.use(options.device).name)
print "| work | ms | beside | its ms | ratio | target | notes |"
print "| --- | --- | --- | --- | --- | --- | --- |"
for _, case in ipairs(cases) do
  gpu.manualSeed(1)
  for _, row in ipairs { case.run(options) } do
    print(
      ("| %s | %.4g | %s | %s | %s | %g | %s |"):format(
        row.work,
        row.ours * 1e3,
        row.peer,
        row.theirs and ("%.4g"):format(row.theirs * 1e3) or "",
        row.theirs and ("%.2f"):format(row.theirs / row.ours) or "",
        row.target,
        row.notes or ""
      )
    )
  end
  io.flush()
  gpu.trim()
end
os.execute("rm -r " .. ffi.string(cache))
