-- A chain of elementwise operations, compiled and plain.
local gpu = require "gpu"
local measure = require "bench.measure"

local ELEMENTS, CALLS = 15e6, 20

local function chain(x) return (x * 2):add(1):tanh():mul(0.5):abs() end

local function run()
  local x = gpu.randn(ELEMENTS)
  local function seconds_of(fn)
    return measure.per_call(function() fn(x):free() end, CALLS)
  end
  return {
    work = "Five elementwise operations on 15M elements",
    ours = seconds_of(gpu.compile(chain)),
    peer = "the plain calls",
    theirs = seconds_of(chain),
    target = 4,
  }
end

return { { name = "chain", run = run } }
