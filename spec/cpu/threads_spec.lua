-- Neither the number of threads nor the vector instructions may change a result.
local simulator = require "spec.support.simulator"
local support = require "spec.support"

-- Digests of results that are large enough to be shared. `exact` leaves out the maths library.
local function digests(gpu, _, exact)
  gpu.use "cpu"
  gpu.manualSeed(3)
  local x, tall = gpu.rand(611, 1030):csub(0.3), gpu.rand(70001, 7, { dtype = "float64" })
  local wide, mask = x:double():div(3), x:gt(0.2)
  local rows = gpu.empty(611, { dtype = "int64" }):random(40)
  local columns = gpu.empty(611, 1030, { dtype = "int32" }):random(1030)
  local results = {
    x,
    gpu.addcmul(x:t(), 0.3, x:t(), x:t()),
    (x * 100):half():int(),
    gpu.buffer(columns:clone():random():bytes()):view("float16"):float(),
    gpu.buffer(columns:clone():random(-2 ^ 31, 2 ^ 31 - 1):bytes()):view("float32"):half(),
    columns:clone():random(-2 ^ 31, 2 ^ 31 - 1) % columns,
    x:t():gt(wide:float():t() * 0.9),
    gpu.cat(x, x, 2),
    wide:sum(1),
    wide:var(2),
    tall:sum(1),
    tall:std(1),
    wide.new { wide:sum(), wide:t():narrow(2, 2, 600):var(), wide:dot(wide), tall:norm(3) },
    select(2, x:max(1)),
    gpu.mul(x, 9):floor():view(1, -1):argmax(2),
    select(2, x:median(2)),
    select(2, x:half():unique()),
    wide:cumsum(1),
    select(2, x:sort(2)),
    x:clone():indexAdd(1, rows, x),
    x:clone():scatterAdd(2, columns, x),
    x:gather(2, columns),
    x:maskedSelect(mask),
    mask:nonzero(),
    x:histc(50),
    x:tril(),
    x * x:t(),
    x:t() * x:select(2, 1),
    columns:mode(2),
    tall:narrow(2, 1, 3):cross(tall:narrow(2, 4, 3), 2),
    x:clone():abs():multinomial(2),
  }
  if not exact then
    for _, result in ipairs { gpu.tanh(x), gpu.softmax(wide, 1), gpu.randn(611, 1030) } do
      results[#results + 1] = result
    end
  end
  for i, result in ipairs(results) do
    local bytes = gpu.buffer(result:bytes()):view("uint8"):long()
    results[i] = bytes:cmul(gpu.range(1, bytes:nElement(), { dtype = "int64" }):fmod(8191)):sum()
  end
  return results
end

local function run(fn, env, ...)
  return simulator.realMachine():call(fn, { env = env, args = { ... } })
end

describe("the CPU", function()
  it("gives the same bits with any number of threads", function()
    local expected = run(digests, { OMP_NUM_THREADS = "1" })
    for _, threads in ipairs { "2", "7" } do
      assert.same(expected, run(digests, { OMP_NUM_THREADS = threads }))
    end
  end)

  it("gives the same arithmetic with any vector instructions", function()
    local expected = run(digests, { GPU_CPU_VECTORS = "baseline" }, true)
    for _, level in ipairs { "avx2", "avx512" } do
      assert.same(expected, run(digests, { GPU_CPU_VECTORS = level }, true))
    end
  end)

  it("refuses vector instructions that it does not know", function()
    local function use(gpu) return select(2, pcall(gpu.use, "cpu")) end
    assert.matches("must be baseline, avx2 or avx512", run(use, { GPU_CPU_VECTORS = "sse9" }))
  end)

  it("starts threads only for large work, and starts them again in a forked child", function()
    local seen = run(function(gpu, probe)
      local function threads()
        local file = assert(io.open "/proc/self/status")
        local count = tonumber(file:read("*a"):match "Threads:%s*(%d+)")
        file:close()
        return count
      end
      gpu.use "cpu"
      local before = threads()
      gpu.ones(1000):tanh()
      local after_small, x = threads(), gpu.ones(2 ^ 20)
      local after_large, child = threads(), probe.fork()
      if child == 0 then probe.exit(x:add(1):sum() == 2 ^ 21 and threads() or 99) end
      return { after_small - before, after_large - before, probe.wait(child), x:sum() }
    end, { OMP_NUM_THREADS = "3" })
    support.same({ 0, 2, 3, 2 ^ 20 }, seen)
  end)
end)
