local gpu = require "gpu"
local reference = require "spec.support.reference"
local support = require "spec.support"
local fails, same = support.fails, support.same

local function truncate(x) return x < 0 and math.ceil(x) or math.floor(x) end
local function sinh(x) return (math.exp(x) - math.exp(-x)) / 2 end
local function cosh(x) return (math.exp(x) + math.exp(-x)) / 2 end
local function flag(holds) return holds and 1 or 0 end

-- On floats from -0.95 to 0.95; the second list takes their magnitudes.
local UNARY = {
  abs = math.abs,
  acos = math.acos,
  asin = math.asin,
  atan = math.atan,
  ceil = math.ceil,
  cos = math.cos,
  cosh = cosh,
  exp = math.exp,
  floor = math.floor,
  sin = math.sin,
  sinh = sinh,
  tan = math.tan,
  trunc = truncate,
  cinv = function(x) return 1 / x end,
  expm1 = function(x) return math.exp(x) - 1 end,
  frac = function(x) return x - truncate(x) end,
  log1p = function(x) return math.log(1 + x) end,
  neg = function(x) return -x end,
  relu = function(x) return math.max(x, 0) end,
  round = function(x) return truncate(x + (x < 0 and -0.5 or 0.5)) end,
  sigmoid = function(x) return 1 / (1 + math.exp(-x)) end,
  sign = function(x) return flag(x > 0) - flag(x < 0) end,
  tanh = function(x) return sinh(x) / cosh(x) end,
}
local UNARY_POSITIVE = {
  log = function(x) return math.log(x) end,
  sqrt = math.sqrt,
  rsqrt = function(x) return x ^ -0.5 end,
}

-- On whole numbers, x from 6 to 15 and y from 1 to 5, so that every dtype holds every result.
local BINARY = {
  add = function(x, y) return x + y end,
  csub = function(x, y) return x - y end,
  cmul = function(x, y) return x * y end,
  cmax = math.max,
  cmin = math.min,
  cfmod = math.fmod,
  cremainder = function(x, y) return x % y end,
  lt = function(x, y) return flag(x < y) end,
  ge = function(x, y) return flag(x >= y) end,
}

local function expect(sizes, fn, x, y)
  return reference.build(
    sizes,
    function(p) return fn(reference.at(x, p), y and reference.at(y, p)) end
  )
end

support.each_device("elementwise arithmetic", function(device)
  it("computes each function of one float, packed and strided", function()
    for _, dtype in ipairs(support.floats) do
      for list, lowest in pairs { [UNARY] = -0.95, [UNARY_POSITIVE] = 0.05 } do
        local input = gpu.linspace(lowest, 0.95, 32, { dtype = dtype })
        for name, fn in pairs(list) do
          local expected, tolerance =
            expect({ 32 }, fn, input:totable()), 4 * support.epsilon[dtype]
          same(expected, gpu[name](input), tolerance, name .. " of " .. dtype)
          local strided = gpu.empty(32, 3, { dtype = dtype }):select(2, 2):copy(input)
          assert.equal(strided, strided[name](strided))
          same(expected, strided, tolerance, "strided " .. name .. " of " .. dtype)
        end
      end
    end
  end)

  it("computes each function of two, in every dtype and layout", function()
    local random = support.random(2)
    for _, dtype in ipairs(support.dtypes) do
      for name, fn in pairs(BINARY) do
        local any = { random(1, 4), random(1, 5), random(1, 9) }
        for _, sizes in ipairs { { 32 }, { 3, 16 }, any } do
          local a, x = reference.sample(random, sizes, dtype, 6, 15)
          local b, y = reference.sample(random, sizes, dtype, 1, 5)
          local label = name .. " of " .. dtype
          same(expect(sizes, fn, x, y), gpu[name](a, b), 0, label)
          same(expect(sizes, fn, x, y), gpu[name](a:clone(), b:clone()), 0, label)
          same(
            expect(sizes, function(v) return fn(v, 7) % 256 end, x),
            gpu[name](a, 7):int():byte(),
            0,
            label
          )
        end
      end
    end
  end)

  it("agrees with the CPU on long tensors, with rows or columns repeated", function()
    for _, dtype in ipairs(support.dtypes) do
      for _, columns in ipairs { 512, 515 } do
        local function sample(...) return gpu.empty({ ... }, { dtype = dtype }):random(0, 9) end
        local a = sample(301, columns)
        for _, b in ipairs {
          sample(301, columns),
          sample(columns),
          sample(301, 1),
          sample(columns, 301):t(),
        } do
          assert.is_true(gpu.add(a:cpu(), 2, b:cpu()):bytes() == gpu.add(a, 2, b):bytes(), dtype)
          assert.is_true(a:cpu():gt(b:cpu()):bytes() == a:gt(b):bytes(), dtype)
        end
      end
    end
  end)

  it("has the functions of three, and Torch7's other names", function()
    local a, b = gpu.tensor { 1, -2, 4 }, gpu.tensor { 2, 2, 8 }
    same({ 1.25, -1, 5 }, gpu.lerp(a, b, 0.25))
    same({ 2, -4, 5 }, gpu.addcdiv(a, 2, a, b))
    same(
      { { -2, 4, -224 }, { -3, 6, -252 } },
      { gpu.sigmoidGradient(a, b), gpu.tanhGradient(a, b) }
    )
    same({ 1, 4, 65536 }, gpu.cpow(a, b))
    same({ 2, 0.25, 16 }, gpu.pow(2, a))
    same({ 0.5, -1, 0.5 }, gpu.cdiv(a, b))
    same(
      { math.pi / 4, -3 * math.pi / 4 },
      gpu.atan2(gpu.tensor { 1, -1 }, gpu.tensor { 1, -1 }),
      1e-6
    )
    same({ 0.8427008, 0 }, gpu.tensor({ 1, 0 }):erf(), 1e-6)
    same({ 1, -2, 1 }, gpu.fmod(a, 3))
    same({ 1, 1, 1 }, gpu.remainder(a, 3))
    same({ { 1, 0, 0 }, { 0, 1, 0 }, { 1, 1, 0 } }, { a:eq(1), a:le(0), a:ne(4) })
    same({ 1, 2, 4 }, gpu.where(a:gt(0), a, b))
    same({ 1, -1, 1 }, a:gt(0):where(1, -1))
    a[a:lt(0)] = 7
    same({ 1, 7, 4 }, a)
  end)

  it("has operators, with a number on either side", function()
    local row, matrix = gpu.tensor { 1, 2 }, gpu.tensor { { 4, 8 }, { 12, 16 } }
    same({ { 5, 10 }, { 13, 18 } }, matrix + row)
    same({ { -3, -6 }, { -11, -14 } }, row - matrix)
    same(
      { { 9, 8 }, { 3, 6 }, { 4, 2 }, { 1, 0 }, { 1, 4 } },
      { 10 - row, 3 * row, 4 / row, row % 2, row ^ 2 }
    )
    same({ 1, 2 }, row)
    fails(function() return row + "1" end, "tensor +", '"1"')
  end)

  it("gives a number for numbers alone, as in Torch7", function()
    for name, fn in pairs(UNARY) do
      same(fn(-0.7), gpu[name](-0.7), 1e-15, name)
    end
    same({ 8, 1.5, math.pi / 4 }, { gpu.pow(2, 3), gpu.lerp(1, 3, 0.25), gpu.atan2(2, 2) }, 1e-15)
    fails(function() gpu.exp(1, 2) end, "but got (1, 2)")
    fails(function() gpu.lt(2, 1) end, "but got (2, 1)") -- a 0 would count as true
  end)

  it("fills each element of an expanded tensor once", function()
    local row = gpu.zeros(2)
    row:expand(2 ^ 50, 2):fill(3)
    row:expand(0, 2):fill(4)
    same({ 3, 3 }, row)
  end)

  it("keeps NaN", function()
    local nan = gpu.tensor { 0 / 0 }
    for _, result in ipairs {
      gpu.relu(nan),
      gpu.clamp(nan, 0, 1),
      gpu.cmax(nan, 0),
      gpu.cmin(gpu.ones(1), nan),
    } do
      same({ 0 / 0 }, result)
    end
    same({ 0, 1 }, gpu.tensor({ -1000, 1000 }):sigmoid())
  end)

  it("does integer arithmetic that never traps", function()
    local function ints(values) return gpu.tensor(values, { dtype = "int32" }) end
    same({ -3, -2 ^ 31 }, ints({ -7, -2 ^ 31 }):cdiv(ints { 2, -1 }))
    same({ 1, 0 }, ints({ -7, -2 ^ 31 }):cremainder(ints { 2, -1 }))
    same({ 1024, 0, -1 }, ints({ 2, 2, -1 }):cpow(ints { 10, -1, -3 }))
    same(
      { { 8 }, { 14 }, { 6 } },
      { ints({ 12 }):bitand(10), ints({ 12 }):bitor(10), ints({ 12 }):bitxor(10) }
    )
    same(
      { { 48 }, { -2 }, { 0 } },
      { ints({ 12 }):lshift(2), ints({ -7 }):rshift(2), ints({ 1 }):lshift(99) }
    )
    same({ 1, 0 }, gpu.tensor({ 0, 1 }, { dtype = "uint8" }):mul(-1):add(1))
    local huge = gpu.tensor({ 2 ^ 60 }, { dtype = "int64" })
    same({ 1 }, (huge + 1) - huge)
  end)

  it("shifts floats by more places than a power of two can hold", function()
    local x = gpu.tensor { 0, 2 ^ -140, 1, -3 }
    same({ 0, 2 ^ 60, math.huge, -math.huge }, gpu.lshift(x, 200))
    same({ 0, 2 ^ -100 }, gpu.tensor({ 0, 2 ^ 100 }):rshift(200))
    same({ 0, 0, 0, 0 }, gpu.rshift(x, math.huge):abs())
    assert.near(2 ^ 1.5, gpu.ones(1):lshift(1.5)[1], 1e-6)
  end)

  it("compares with any number", function()
    local bytes = gpu.tensor({ 0, 1, 255 }, { dtype = "uint8" })
    same(
      { { 0, 1, 1 }, { 1, 1, 1 }, { 1, 1, 1 } },
      { bytes:gt(0.5), bytes:lt(256), bytes:lt(math.huge) }
    )
    for _, dtype in ipairs(support.floats) do
      same({ 1 }, gpu.empty(1, { dtype = dtype }):fill(0.1):eq(0.1))
    end
    local floats = gpu.tensor { 3, -3 }
    assert.equal("uint8", floats:gt(0):dtype())
    same({ 1, 0 }, floats:gt(floats, 0))
    assert.equal("float32", floats:dtype())
  end)

  it("is right when the result overlaps an operand", function()
    local vector = gpu.range(1, 3000)
    vector:narrow(1, 2, 2999):add(vector:narrow(1, 1, 2999))
    same(gpu.range(1, 5999, 2), vector)
    local matrix = gpu.range(1, 4):view(2, 2)
    same({ { 2, 4 }, { 4, 6 } }, matrix:add(matrix[1]))
    local small = gpu.tensor { 1, 2 }
    same({ { 2, 3 }, { 2, 3 }, { 2, 3 } }, small:add(gpu.ones(3, 2), small))
  end)

  it("refuses bad operands and changes nothing", function()
    local a, result = gpu.ones(2, 3), gpu.zeros(1)
    fails(function() result:add(a, gpu.ones(4)) end, "tensor:add", "2x3 and 4")
    fails(function() a:add(a:double()) end, "float32", "float64", ':to("float64")')
    fails(function() a:byte():cmul(a) end, ':to("float32")')
    fails(function() a:long():cmul(a:int()) end, ':to("int64")')
    fails(function() a:half():add(a:to "bfloat16") end, ':to("float32")')
    fails(function() result:double():add(a, a) end, "result must be float32", "float64")
    fails(function() a:add() end, "expected ([result,] tensor, [scale,] tensor or number)")
    fails(function() a:add(1, 2) end, "but got (a tensor, 1, 2)")
    fails(function() a.add(1) end, "colon")
    fails(function() a:int():exp() end, "floating dtype", "int32")
    fails(function() a:bitand(1) end, "integer dtype", "float32")
    fails(function() a:int():mul(0.5) end, "0.5 is not a whole number")
    fails(function() a:int():div(0) end, "by 0")
    fails(function() a:byte():fill(256) end, "256 is out of range", "uint8")
    fails(function() a:byte():mul(0.5) end, "0.5 is not a whole number", "uint8")
    fails(function() a:byte():cmax(300) end, "300 is out of range", "uint8")
    fails(function() a:byte():cmin(-1) end, "-1 is out of range", "uint8")
    fails(function() a:byte():clamp(256, 300) end, "256 is out of range", "uint8")
    fails(function() a:maskedFill(a:int(), 0) end, "mask is int32")
    fails(function() result:expand(3):add(1) end, "share memory")
    if device.kind == "cuda" then
      fails(function() a:add(a:cpu()) end, "GPU " .. device.index, "the CPU")
    end
    same({ gpu.ones(2, 3), { 0 } }, { a, result })
  end)
end)
