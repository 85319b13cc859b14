local gpu = require "gpu"
local support = require "spec.support"
local fails, same = support.fails, support.same

local COUNT = 40000

local function statistics(tensor)
  local sum, squares, lowest, highest = 0, 0, math.huge, -math.huge
  for _, x in ipairs(tensor:totable()) do
    sum, squares = sum + x, squares + x * x
    lowest, highest = math.min(lowest, x), math.max(highest, x)
  end
  local mean = sum / tensor:nElement()
  return mean, math.sqrt(squares / tensor:nElement() - mean * mean), lowest, highest
end

support.each_device("random numbers", function(device)
  before_each(function() gpu.manualSeed(7) end)

  it("come from Philox4x32-10", function()
    -- The published answer for a key and counter of zero.
    local words = { 0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8 }
    gpu.manualSeed(0)
    for i, unit in ipairs(gpu.rand(4):totable()) do
      assert.equal(math.floor(words[i] / 256), unit * 2 ^ 24)
    end
  end)

  it("are the same on every device and in every layout", function()
    for _, dtype in ipairs(support.floats) do
      gpu.manualSeed(1)
      local expected = gpu.empty(33, 31, { dtype = dtype, device = "cpu" }):uniform(-3, 0.7)
      gpu.manualSeed(1)
      same(expected, gpu.empty(31, 33, { dtype = dtype }):t():uniform(-3, 0.7))
    end
  end)

  it("differ from call to call and from seed to seed", function()
    local first, second = gpu.rand(8):bytes(), gpu.rand(8):bytes()
    gpu.manualSeed(8)
    assert.not_equal(first, second)
    assert.not_equal(first, gpu.rand(8):bytes())
    assert.equal(8, gpu.initialSeed())
    local draw = "print(gpu.rand(1, {dtype = 'float64'})[1])"
    assert.not_equal((support.run_lua(draw, device)), (support.run_lua(draw, device)))
  end)

  it("have each distribution's mean and spread", function()
    for _, case in ipairs {
      { "uniform", { 2, 5 }, 3.5, math.sqrt(0.75) },
      { "normal", { -1, 2 }, -1, 2 },
      { "bernoulli", { 0.2 }, 0.2, 0.4 },
      { "exponential", { 4 }, 0.25, 0.25 },
      { "logNormal", { 0, 0.25 }, 1.0317, 0.2620 },
      { "geometric", { 0.5 }, 2, math.sqrt(2) },
      { "random", { -2, 3 }, 0.5, math.sqrt(35 / 12) },
    } do
      for _, dtype in ipairs(support.floats) do
        local tensor = gpu.empty(COUNT, { dtype = dtype })
        local mean, spread = statistics(tensor[case[1]](tensor, support.unpack(case[2])))
        same(
          { 0, 1 },
          { (mean - case[3]) / case[4], spread / case[4] },
          0.03,
          case[1] .. " of " .. dtype
        )
      end
    end
    same(0.5, (statistics(gpu.empty(COUNT):cauchy(3, 2):csub(3):abs():lt(2))), 0.01)
  end)

  -- Seed 9's first 2^22 words include one whose top 24 bits are 0.
  it("are right where 24 random bits are too few", function()
    local x = gpu.empty(2 ^ 22)
    local function drawn(name, ...)
      gpu.manualSeed(9)
      return x[name](x, ...)
    end
    same(0, drawn("uniform"):min())
    same(0, drawn("bernoulli", 1e-12):sum())
    same(0, drawn("bernoulli", gpu.tensor { 1e-12 }):sum())
    assert.is_true(drawn("exponential"):min() > 0)
  end)

  it(
    "stay finite where a rate's reciprocal does not",
    function() assert.is_true(gpu.empty(100):exponential(2e-39):isfinite():any()) end
  )

  it("stay above 0 where the distribution does", function()
    for _, dtype in ipairs(support.floats) do
      local x = gpu.empty(1000, { dtype = dtype })
      assert.is_true(x:exponential(1e300):min() > 0)
      assert.is_true(x:logNormal(-800, 1):min() > 0)
    end
  end)

  it("give one mask in every dtype, and NaN for a chance of NaN", function()
    local expected = gpu.empty(1001):bernoulli(0.3)
    for _, dtype in ipairs(support.dtypes) do
      for _, chance in ipairs { 0.3, gpu.tensor({ 0.3 }, { dtype = "float64" }) } do
        gpu.manualSeed(7)
        same(expected, gpu.empty(1001, { dtype = dtype }):bernoulli(chance))
      end
    end
    local chances = gpu.tensor { 0, 1, 0 / 0 }
    same({ 0, 1, 0 / 0 }, chances:bernoulli(chances))
  end)

  it("never reach the upper bound, even in 16 bits", function()
    for _, dtype in ipairs { "float16", "bfloat16" } do
      local _, _, lowest, highest = statistics(gpu.rand(COUNT, { dtype = dtype }))
      assert.is_true(lowest >= 0)
      assert.equal(1 - support.epsilon[dtype] / 2, highest)
    end
    same({ 3, 3 }, gpu.empty(2):uniform(3, 3))
  end)

  it("fill integers and masks", function()
    assert.same(
      { 1, 6 },
      { select(3, statistics(gpu.empty(COUNT, { dtype = "int64" }):random(6))) }
    )
    local mask = gpu.empty(2, 500, { dtype = "uint8" }):bernoulli(gpu.tensor { { 0 }, { 1 } })
    same({ gpu.zeros(500), gpu.ones(500) }, mask)
  end)

  it("keep within bounds that float32 cannot hold", function()
    local drawn = gpu.empty(1000):random(20000001, 20000007)
    assert.same({ 20000002, 20000006 }, { drawn:min(), drawn:max() })
    drawn:random(-20000007, -20000001)
    assert.same({ -20000006, -20000002 }, { drawn:min(), drawn:max() })
    fails(function() drawn:random(2 ^ 30 + 1, 2 ^ 30 + 9) end, "float32 holds no number from")
  end)

  it("are not spoilt by a narrow dtype", function()
    local _, _, lowest = statistics(gpu.empty(100):geometric(1 - 1e-9))
    assert.is_true(lowest >= 1)
    local chance, count = 1 - 2 ^ -7, 200000
    local chances = gpu.tensor({ chance }, { dtype = "bfloat16" })
    same(chance, (statistics(gpu.empty(count):bernoulli(chances))), 0.001)
    fails(function() gpu.empty(1):half():random(1e5) end, "float16", "2048", "100000")
    fails(function() gpu.empty(1):to("bfloat16"):random(-1003, 0) end, "256", "-1003")
    for dtype, least in pairs { float32 = 2 ^ -149, float16 = 2 ^ -24, bfloat16 = 2 ^ -133 } do
      same(gpu.ones(20):double() * -least, gpu.empty(20, { dtype = dtype }):uniform(-least, 0))
    end
  end)

  it("come as one Lua number when no tensor is given", function()
    local numbers = { gpu.uniform(), gpu.normal(5, 2), gpu.random(3, 900), gpu.random(6) }
    gpu.manualSeed(7)
    local real, whole = gpu.empty(1):double(), gpu.empty(1):long()
    assert.same(
      { real:uniform()[1], real:normal(5, 2)[1], whole:random(3, 900)[1], whole:random(6)[1] },
      numbers
    )
    assert.same({ 0, 1 }, { gpu.bernoulli(0), gpu.bernoulli(1) })
    fails(function() gpu.uniform(0, 1, 2) end, "argument 3")
    fails(function() real.uniform(0, 1) end, "colon")
    fails(function() gpu.capture(gpu.uniform) end, "inside gpu.capture")
  end)

  it("go on from a saved state", function()
    gpu.randn(5)
    local state = gpu.getRNGState()
    assert.equal("philox4x32-10 7 1", state)
    local expected = gpu.randn(5)
    gpu.seed()
    gpu.setRNGState(state)
    same(expected, gpu.randn(5))
  end)

  it("refuse bad parameters", function()
    local tensor = gpu.zeros(2)
    fails(function() tensor:bernoulli(1.5) end, "from 0 to 1", "1.5")
    fails(function() tensor:normal(0, -1) end, "at least 0", "-1")
    fails(function() tensor:uniform(0, math.huge) end, "finite", "inf")
    fails(function() tensor:half():uniform(0, 1e6) end, "1000000", "float16")
    fails(function() tensor:byte():random(0, 256) end, "256", "uint8")
    fails(function() tensor:random(3, 2) end, "at least the lower, 3, not 2")
    fails(function() gpu.manualSeed(1.5) end, "whole number")
    fails(function() gpu.setRNGState "philox4x32-10 7" end, "gpu.getRNGState")
    same({ 0, 0 }, tensor)
  end)
end)

describe("unseeded random numbers", function()
  -- How many different lines two forked children and their parent print.
  local function count_distinct(before)
    local output = support.run_lua(before .. [[
      local ffi = require "ffi"
      ffi.cdef "int fork(void); int wait(int *);"
      local function show() print(gpu.rand(1, { dtype = "float64" })[1]) io.flush() end
      for _ = 1, 2 do
        if ffi.C.fork() == 0 then os.exit(show() or 0) end
        ffi.C.wait(nil)
      end
      show()
    ]], gpu.device "cpu")
    local a, b, c = output:match "^([%d.e-]+)\n([%d.e-]+)\n([%d.e-]+)\n$"
    assert(a, output)
    return 1 + (b ~= a and 1 or 0) + (c ~= a and c ~= b and 1 or 0)
  end

  it("differ between forked processes, unless a seed was given", function()
    if not jit then return pending "forking needs LuaJIT's FFI" end
    for _, before in ipairs { "", "gpu.rand(1) ", "gpu.seed() " } do
      assert.equal(3, count_distinct(before), before)
    end
    assert.equal(1, count_distinct "gpu.manualSeed(1) ")
    assert.equal(1, count_distinct "gpu.setRNGState 'philox4x32-10 7 1' ")
  end)
end)

support.each_gpu("unseeded random numbers", function(device)
  it("differ from the CPU's", function()
    local source = "print(gpu.rand(4):cpu():equal(gpu.rand(4, { device = 'cpu' })))"
    assert.equal("false\n", (support.run_lua(source, device)))
  end)
end)
