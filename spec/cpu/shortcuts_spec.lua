-- The CPU's quick ways for particular dtypes, values and sizes, beside its general ones.
local gpu = require "gpu"
local support = require "spec.support"
local same = support.same

describe("the CPU", function()
  before_each(function()
    gpu.use "cpu"
    gpu.manualSeed(1)
  end)

  it("converts every float16 as it does through float64", function()
    local patterns = gpu.range(0, 65535, { dtype = "int32" })
    local halves = gpu.buffer(patterns:bytes()):view("float16", 65536, 2):select(2, 1):clone()
    local numbers = halves[halves:eq(halves)]
    assert.equal(2046, halves:float():isnan():sum())
    assert.equal(numbers:double():float():bytes(), numbers:float():bytes())
    -- Each, and the points halfway to its neighbours.
    for _, factor in ipairs { 1, 1 + 2 ^ -11, 1 - 2 ^ -12, 0.5, 1.5 } do
      local floats = halves:float():mul(factor)
      assert.equal(floats:double():half():bytes(), floats:half():bytes())
    end
  end)

  it("divides and shifts narrow integers as it does int64", function()
    local edges =
      { -2 ^ 31, 1 - 2 ^ 31, -64, -33, -32, -31, -7, -1, 1, 2, 7, 31, 32, 33, 2 ^ 31 - 1 }
    for dtype, values in pairs { int32 = edges, uint8 = { 1, 2, 7, 8, 31, 32, 128, 255 } } do
      local y = gpu.tensor({ values }, { dtype = dtype })
      local drawn = gpu.empty(200, 1, { dtype = dtype }):random(values[1], values[#values])
      local x = gpu.cat({ y:t(), drawn, y.new { { 0 } } }, 1)
      for _, name in ipairs { "div", "fmod", "remainder", "lshift", "rshift" } do
        same(gpu[name](x:long(), y:long()):to(dtype), gpu[name](x, y))
      end
    end
  end)

  it("raises an element to the same bits, whatever its neighbours are", function()
    for _, dtype in ipairs { "float32", "float64" } do
      local x = gpu.rand(2000, { dtype = dtype }):mul(9)
      local y = gpu.randn(2000, { dtype = dtype }):mul(9)
      local plain, of_two = gpu.pow(x, y), gpu.pow(2, y)
      local odd = { { 2, 1.5 }, { -2, 5 }, { 0, -1.5 }, { math.huge, 0 }, { 3, 2 }, { 1, 0 / 0 } }
      local expected = { 2 ^ 1.5, -32, math.huge, 1, 9, 1 }
      for i, pair in ipairs(odd) do
        x[300 * i], y[300 * i] = pair[1], pair[2]
      end
      local mixed, mixed_of_two = gpu.pow(x, y), gpu.pow(2, y)
      for i, value in ipairs(expected) do
        assert.is_true(mixed[300 * i] == value or math.abs(mixed[300 * i] / value - 1) < 1e-6)
        plain[300 * i] = mixed[300 * i]
        of_two:narrow(1, 300 * i, 1):copy(mixed_of_two:narrow(1, 300 * i, 1)) -- with a NaN's sign
      end
      assert.is_true(plain:equal(mixed))
      assert.equal(of_two:bytes(), mixed_of_two:bytes())
      for _, exponent in ipairs { 2, 0.5, 3, -1, -0.5, -2, 1.7 } do
        assert.equal(gpu.pow(x, y:clone():fill(exponent)):bytes(), gpu.pow(x, exponent):bytes())
      end
      local turned = x:view(40, 50):repeatTensor(4, 3):t()
      assert.equal(gpu.pow(turned:clone(), 1.7):bytes(), gpu.pow(turned, 1.7):bytes())
      local exact = gpu.pow(x:double(), y:double()):narrow(1, 1, 299):clamp(1e-30, 1e30)
      assert.is_true(
        mixed:double():narrow(1, 1, 299):clamp(1e-30, 1e30):cdiv(exact):csub(1):abs():max() < 5e-7
      )
    end
  end)

  it("finds the first extreme, or NaN, anywhere in a long line", function()
    for _, place in ipairs { 1, 128, 129, 1000, 32768, 32769, 199999 } do
      local x = gpu.rand(2, 200000)
      x[1][place], x[1][200000], x[2][1], x[2][place], x[2][200000] = 5, 5, 5, 0 / 0, 0 / 0
      x[2][place] = 0 / 0
      same({ { place }, { place } }, x:argmax(2))
    end
  end)

  it("sorts a line that outgrows the cache, stably", function()
    local count = 200000
    local crowded = gpu.rand(count, { dtype = "float64" }):add(1e6)
    crowded[7] = -1e300
    local few = gpu.empty(count, { dtype = "uint8" }):random(3)
    local normal = gpu.randn(count)
    for _, x in ipairs { normal, normal:half(), crowded, few, gpu.ones(count) } do
      local sorted, order = x:sort()
      local earlier, later = sorted:sub(1, -2), sorted:sub(2, -1)
      local ties_in_order = earlier:eq(later):cmul(order:sub(1, -2):lt(order:sub(2, -1)))
      assert.is_true(earlier:lt(later):add(ties_in_order):all())
      assert.is_true(sorted:equal(x:index(1, order)))
      assert.is_true(sorted:flip(1):equal((x:sort(true))))
    end
  end)
end)
