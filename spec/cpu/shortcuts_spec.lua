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

  it("finds extremes along lines as it does across them", function()
    for _, dtype in ipairs(support.dtypes) do
      for _, length in ipairs { 1, 7, 65, 513, 5000 } do
        local x = gpu.empty(20, 2 * length, { dtype = dtype }):random(0, 120)
        if dtype ~= "uint8" then x:sub(1, 12):neg() end
        if dtype:find "float" then
          x[1]:fill(-1 / 0)
          x[2]:fill(1 / 0)
          x[3]:cmul(gpu.randn(2 * length):to(dtype)):mul(0) -- zeros of both signs
          x[4]:maskedFill(x[4]:lt(-100), 0 / 0):sub(1, length):neg()
        end
        for _, lines in ipairs { x, x[{ {}, { 1, -1, 2 } }] } do
          for _, name in ipairs { "min", "max" } do
            local across = lines:t():clone()
            local expected, expected_places = across[name](across, 1)
            local values, places = lines[name](lines, 2)
            same(expected_places:t(), places)
            assert.equal(expected:bytes(), values:bytes())
            assert.equal(expected:sub(1, 1, 1, 3):bytes(), gpu[name](lines:sub(1, 3), 2):bytes())
          end
        end
      end
    end
    local lowest = gpu.full(-2 ^ 63, 9000, 2, { dtype = "int64" })
    assert.equal(1, lowest:select(2, 1):argmax())
  end)

  -- Lines with ties, and with keys that agree in their upper digits.
  local function lines_to_sort(dtype, length)
    local few = gpu.empty(length, { dtype = dtype }):random(0, 9)
    local lines = { few, few:clone():fill(3), few:clone():random(0, 255) }
    if dtype == "int64" then lines[4] = few * 2 ^ 55 - lines[3] end
    if not dtype:find "float" then return lines end
    lines[4] = gpu.randn(length, { dtype = dtype })
    lines[5] = gpu.rand(length, { dtype = dtype }):mul(1e-4):add(few):mul(few - 4)
    lines[6] = lines[4]:clone():maskedFill(few:eq(1), 0 / 0):maskedFill(few:eq(2), -1 / 0)
    lines[6]:cmul(few:ne(3))
    return lines
  end

  it("selects the element that a sort has at that place", function()
    for _, dtype in ipairs(support.dtypes) do
      for _, length in ipairs { 97, 3001 } do
        for _, x in ipairs(lines_to_sort(dtype, length)) do
          local sorted, order = x:sort()
          for _, k in ipairs { 49, math.floor(length * 0.6), length } do
            local value, place = x:kthvalue(k, 1)
            assert.same({ sorted:sub(k, k):bytes(), order[k] }, { value:bytes(), place[1] })
          end
          local nan = x:isnan()
          local middle = nan:any() and nan:argmax() or order[math.ceil(length / 2)]
          same({ middle }, select(2, x:median(1)))
        end
      end
    end
  end)

  it("counts the runs that a sort has", function()
    for _, dtype in ipairs(support.dtypes) do
      for _, length in ipairs { 1, 49, 1024, 1025, 6000 } do
        for _, x in ipairs(lines_to_sort(dtype, length)) do
          local sorted = x:sort()
          local ends = gpu.ones(length, { dtype = "uint8" })
          if length > 1 then
            local earlier = sorted:sub(1, -2)
            ends:sub(1, -2):copy(earlier:ne(sorted:sub(2, -1)):cmul(earlier:eq(earlier)))
          end
          local values, counts = x:unique()
          same(ends:nonzero():view(-1), counts:cumsum(1))
          assert.is_true(
            values:eq(sorted[ends]):add(values:isnan():cmul(sorted[ends]:isnan())):all()
          )
        end
      end
    end
  end)

  it("raises floats to within a unit in the last place, over their whole range", function()
    local count = 20000
    local bases = gpu.pow(2, gpu.empty(count):uniform(-149, 127.9))
    bases:sub(1, count / 2):uniform(0.5, 2)
    local logarithms = gpu.empty(count, { dtype = "float64" }):uniform(-110, 95)
    local exponents = logarithms:cdiv(bases:double():log()):float()
    exponents:sub(1, 10):mul(1e25)
    local exact, powers = gpu.pow(bases:double(), exponents:double()), gpu.pow(bases, exponents)
    assert.is_true(powers:isinf():equal(exact:float():isinf()))
    local errors = powers:double():csub(exact):abs():maskedFill(powers:isinf(), 0)
    assert.is_true(errors:le(gpu.cmax(exact * 2 ^ -23, 2 ^ -149)):all())
  end)

  it("clamps between bounds in tensors, which may be NaN", function()
    for _, dtype in ipairs { "float32", "float64", "float16" } do
      local function many(values) return gpu.tensor(values, { dtype = dtype }):repeatTensor(900) end
      local x = many { -1 / 0, -2, 0.5, 0 / 0, 3 }
      same(many { -1, -1, 0.5, 0 / 0, 2 }, gpu.clamp(x, x.new { -1 }, 2))
      same(many { -1, -1, 0 / 0, 0 / 0, 0 / 0 }, gpu.clamp(x, -1, x.new { 0 / 0 }))
      assert.is_true(gpu.clamp(x, x.new { 0 / 0 }, 2):isnan():all())
    end
  end)

  it("fills and pads up to the last element, and no further", function()
    for _, dtype in ipairs(support.dtypes) do
      local x = gpu.zeros(20003, { dtype = dtype })
      x:sub(2, -2):fill(3)
      assert.same({ 0, 20001, 0 }, { x[1], x:eq(3):sum(), x[-1] })
      local inner = gpu.empty(150, 131, { dtype = dtype }):random(9)
      local expected = gpu.full(11, 153, 135, { dtype = dtype })
      expected:sub(2, -3, 3, -3):copy(inner)
      assert.is_true(expected:equal(inner:pad({ { 1, 2 }, { 2, 2 } }, 11)))
      assert.is_true(inner[{ {}, { 1, -1, 2 } }]:flip(2):equal(inner:flip(2)[{ {}, { 1, -1, 2 } }]))
    end
  end)

  it("finds a divisor of 0, or a bad index, anywhere in any layout", function()
    local x = gpu.ones(40, 70, { dtype = "int32" })
    for _, arrange in ipairs {
      function(t) return t:view(70, 80):sub(1, 70, 1, 40):t() end,
      function(t) return t:view(40, 140)[{ {}, { 1, -1, 2 } }] end,
      function(t) return t:sub(1, 40):view(40, 1):expand(40, 70) end,
      function(t) return t:sub(1, 2800):view(70, 40):t() end,
    } do
      local storage = gpu.zeros(5600, { dtype = "int32" })
      local operand = arrange(storage)
      storage[arrange(gpu.range(1, 5600, { dtype = "int64" })):reshape(-1)] = 1
      same(x, x / operand)
      same(x, x:gather(2, operand))
      operand:sub(40, 40, 70, 70):zero()
      support.fails(function() gpu.div(x, operand) end, "divided by 0")
      support.fails(function() x:gather(2, operand) end, "out of range")
    end
  end)

  it("scatters across the rows of a transposed tensor in order", function()
    for _, sizes in ipairs { { 300, 5 }, { 5, 300 } } do
      local source = gpu.randn(sizes)
      local indices = gpu.empty(sizes, { dtype = "int64" }):random(sizes[2])
      local turned = source:t():clone():t()
      same(source:gather(2, indices), turned:gather(2, indices))
      for _, name in ipairs { "scatter", "scatterAdd" } do
        same(
          source[name](source:clone(), 2, indices, source),
          source[name](turned, 2, indices, source)
        )
        turned:copy(source)
      end
    end
  end)

  it("rounds a long softmax once, even in place", function()
    for dtype, tolerance in pairs { float32 = 2 ^ -24 * 1.001, float64 = 2 ^ -46 } do
      local x = gpu.randn(700, 30, { dtype = dtype })
      x[5]:fill(-1 / 0)
      local powers = x:double():exp()
      local expected = powers:cdiv(powers:sum(1))
      assert.is_true(x:softmax(x, 1):double():csub(expected):abs():le(expected * tolerance):all())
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
