-- Values at which the obvious formula goes wrong.
local gpu = require "gpu"
local support = require "spec.support"
local fails, same = support.fails, support.same

local NAN, INF = 0 / 0, math.huge

local function of(dtype, values) return gpu.tensor(values, { dtype = dtype }) end

-- Checks a function of vectors in a short, a long and a strided layout, whose kernels differ.
local function in_each_layout(expected, fn, ...)
  for _, layout in ipairs { { 1, 1 }, { 64, 1 }, { 64, 3 } } do
    local operands = {}
    for i, vector in ipairs { ... } do
      local long = vector:repeatTensor(layout[1])
      operands[i] = long.new(long:size(1), layout[2]):select(2, 1):copy(long)
    end
    local result = fn(support.unpack(operands))
    same(expected, result:narrow(1, 1, #expected))
  end
end

support.each_device("edge values", function(device)
  it("lerp reaches both ends exactly, however far apart they are", function()
    for dtype, far in pairs { float32 = 2 ^ 127, float64 = 2 ^ 1023, bfloat16 = 2 ^ 127 } do
      local a, b =
        of(dtype, { 2 ^ 70, 1, -far, INF, 3, INF }), of(dtype, { 1, 2 ^ 70, far, 2, -INF, INF })
      local function at(weight)
        return function(x, y) return gpu.lerp(x, y, weight) end
      end
      in_each_layout(a:totable(), at(0), a, b)
      in_each_layout(b:totable(), at(1), a, b)
      in_each_layout({ 2 ^ 69, 2 ^ 69, 0, INF, -INF, INF }, at(0.5), a, b)
    end
    same({ 1 }, gpu.lerp(gpu.tensor { 1e8 }, gpu.tensor { 1 }, 1))
    same(1, gpu.lerp(1e20, 1, 1))
  end)

  it("sign and clamp keep NaN", function()
    for _, dtype in ipairs(support.floats) do
      in_each_layout({ NAN, -1, 0, 1 }, gpu.sign, of(dtype, { NAN, -INF, 0, 3 }))
      same({ NAN }, of(dtype, { 1 }):clamp(NAN, 2))
      same({ NAN }, of(dtype, { 1 }):clamp(0, NAN))
    end
  end)

  it("the median of a line with NaN is its first NaN", function()
    same({ { NAN }, { 3 } }, { gpu.tensor({ 1, 2, NAN }):median() })
    for _, dtype in ipairs(support.floats) do
      for _, length in ipairs { 7, 201, 9001 } do
        local x = gpu.ones(3, length, { dtype = dtype })
        x[1][5], x[1][length], x[2][2], x[3][1] = NAN, NAN, -INF, NAN
        local values, indices = x:median(2)
        same({ { NAN }, { 1 }, { NAN } }, values)
        same({ { 5 }, { (length + 1) / 2 }, { 1 } }, indices)
        same({ NAN }, (x[1]:median()))
      end
    end
    same({ -2 ^ 31 }, (of("int32", { -2 ^ 31, -2 ^ 31, 4 }):median()))
    same({ { 1 }, { 3 } }, { of("uint8", { 2, 0, 1 }):median() })
  end)

  it(
    "NaN is the mode where it is commonest",
    function() same({ { NAN }, { 1 } }, (gpu.tensor({ { NAN, 1, NAN }, { 1, NAN, 1 } }):mode())) end
  )

  it("logSoftmax keeps the small logarithm of a dominant element", function()
    local tolerances = { float32 = 1e-5, float64 = 1e-12, bfloat16 = 2 ^ -7 }
    for dtype, tolerance in pairs(tolerances) do
      for _, length in ipairs { 2, 100, 1001, 50000, 400001 } do
        for _, top in ipairs { 1, math.floor(length / 2), length } do
          local row = gpu.zeros(length, { dtype = dtype })
          row[top] = 40
          local column = gpu.zeros(length, 2, { dtype = dtype }):copy(row:view(-1, 1))
          local expected = -(length - 1) * math.exp(-40)
          same(1, gpu.logSoftmax(row)[top] / expected, tolerance, dtype .. " row " .. length)
          same(1, column:logSoftmax(1)[top][2] / expected, tolerance, dtype .. " column " .. length)
        end
      end
    end
  end)

  it("tanhGradient is accurate where tanh saturates", function()
    local y = 1 - 3 * 2 ^ -14
    same(1, gpu.ones(1):tanhGradient(gpu.tensor { y })[1] / (1 - y * y), 2e-7)
  end)

  it("int64 is rounded once on its way to a float", function()
    for _, sign in ipairs { 1, -1 } do
      local function near(base, offset) return of("int64", { sign * base }):add(sign * offset) end
      local function to(dtype)
        return function(x) return x:to(dtype) end
      end
      in_each_layout({ sign * (2 ^ 60 + 2 ^ 53) }, to "bfloat16", near(2 ^ 60 + 2 ^ 52, 1))
      in_each_layout({ sign * 2 ^ 60 }, to "bfloat16", near(2 ^ 60 + 2 ^ 52, 0))
      in_each_layout({ sign * (2 ^ 60 + 2 ^ 53) }, to "bfloat16", near(2 ^ 60 + 3 * 2 ^ 52, -1))
      in_each_layout({ sign * (2 ^ 60 + 2 ^ 37) }, to "float32", near(2 ^ 60 + 2 ^ 36, 1))
    end
    if math.tointeger then
      local integer = math.tointeger(2 ^ 60 + 2 ^ 52) + 1
      same({ 2 ^ 60 + 2 ^ 53 }, gpu.empty(1, { dtype = "bfloat16" }):fill(integer))
    end
  end)

  it("dividing an integer by an element of 0 is an error", function()
    for _, dtype in ipairs(support.integers) do
      for _, length in ipairs { 3, 4096, 200001 } do
        local x, divisors = gpu.ones(length, { dtype = dtype }), gpu.ones(length, { dtype = dtype })
        divisors[length] = 0
        for _, divide in ipairs {
          function() return x / divisors end,
          function() return 7 / divisors end,
          function() return x:cdiv(divisors) end,
          function() return gpu.cfmod(x, divisors) end,
          function() return x % divisors end,
          function() return gpu.addcdiv(x, x, divisors) end,
          function() return gpu.pow(divisors, -1) end,
          function() gpu.capture(gpu.cdiv, x, divisors)() end,
        } do
          fails(function() gpu.synchronize(divide() and nil) end, "divided by 0")
        end
        if device.kind == "cpu" then same(length, x:sum()) end
        same(length - 1, gpu.cdiv(divisors, x:fill(1)):cpow(x):sum())
      end
    end
  end)

  it("integers wrap", function()
    for dtype, lowest in pairs { int32 = -2 ^ 31, int64 = -2 ^ 63 } do
      local x, minus_one = of(dtype, { lowest }), of(dtype, { -1 })
      for _, fn in ipairs { gpu.neg, gpu.abs, gpu.cmul, gpu.cdiv } do
        local is_binary = fn == gpu.cmul or fn == gpu.cdiv
        in_each_layout({ lowest }, fn, x, is_binary and minus_one or nil)
      end
      in_each_layout({ 0 }, gpu.add, x, x)
      in_each_layout({ 1 }, function(a) return gpu.csub(a, 1):gt(0) end, x)
      in_each_layout({ lowest / 2 }, function(a) return gpu.addcdiv(a * 0, -1, a, a * 0 + 2) end, x)
      in_each_layout({ 0, 0 }, gpu.crshift, of(dtype, { 5, -5 }), of(dtype, { lowest, lowest }))
      in_each_layout({ 0, -1 }, gpu.clshift, of(dtype, { 5, -5 }), of(dtype, { lowest, lowest }))
    end
    same(0, of("int64", { 2 ^ 62 }):expand(4096):sum())
  end)

  it("range includes an end that only rounding would miss, and never passes it", function()
    for tenths = -30, 30 do
      for count = 1, 40 do
        for _, step in ipairs { 0.1, -0.1 } do
          local last = (tenths + (count - 1) * step * 10) / 10
          local x = gpu.range(tenths / 10, last, step, { dtype = "float64", device = "cpu" })
          assert(x:size(1) == count and (x[count] - last) * step <= 0, tenths .. " " .. count)
        end
      end
    end
    same({ 0, 0.1, 0.2, 0.3 }, gpu.range(0, 0.3, 0.1, { dtype = "float64" }))
    same(3, gpu.range(0, 0.2999999, 0.1):size(1))
    same(2, gpu.range(2 ^ 53 - 3, 2 ^ 53, 2, { dtype = "int64" }):size(1))
    same(2, gpu.range(-1, 2 ^ 60 - 128, 2 ^ 59, { dtype = "int64" }):size(1))
    same(2, gpu.range(1, 2 ^ 60, 2 ^ 59, { dtype = "int64" }):size(1))
  end)
end)
