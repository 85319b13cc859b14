-- Tensors large enough for each of a GPU's kernels, in layouts drawn from a seed, against the CPU.
local gpu = require "gpu"
local support = require "spec.support"

local SHAPES =
  { { 5, 3 }, { 70001 }, { 301, 77 }, { 9, 4099 }, { 2051, 11 }, { 3, 130, 67 }, { 5, 9, 33, 17 } }

-- Whole numbers on the CPU and on the GPU, in one layout: shuffled, padded and unaligned.
local function twins(random, sizes, dtype, lowest, highest)
  local order, strides, span = {}, {}, random(1, 4) == 1 and 2 or 1
  for d = 1, #sizes do
    table.insert(order, random(1, 2) == 1 and 1 or random(1, d), d)
  end
  for _, d in ipairs(order) do
    strides[d], span = span, span * sizes[d] + random(0, 1) * random(1, 5)
  end
  local offset = random(1, 3)
  local host = gpu.empty(span + offset, { dtype = dtype, device = "cpu" }):random(lowest, highest)
  local device = host:cuda()
  return host.new(host, offset, sizes, strides), device.new(device, offset, sizes, strides)
end

-- Calls `fn` with the first of each pair of operands, and then with the second.
local function agree(label, fn, ...)
  local results = {}
  for side = 1, 2 do
    local operands = {}
    for i, pair in ipairs { ... } do
      operands[i] = pair[side]
    end
    results[side] = fn(support.unpack(operands)):bytes()
  end
  assert(results[1] == results[2], label)
end

support.each_gpu("any layout", function()
  before_each(function() gpu.manualSeed(1) end)

  it("is mapped, copied and cut as on the CPU", function()
    local random = support.random(1)
    for _, dtype in ipairs(support.dtypes) do
      for _, sizes in ipairs(SHAPES) do
        local label, repeated = dtype .. " " .. table.concat(sizes, "x"), { support.unpack(sizes) }
        repeated[random(1, #sizes)] = 1
        local function draw(shape, of) return { twins(random, shape, of or dtype, 1, 9) } end
        local x, y, row = draw(sizes), draw(sizes), draw(repeated)
        local mask = { twins(random, sizes, "uint8", 0, 1) }
        local other, k = support.dtypes[random(1, 7)], random(-9, 9)
        agree("neg " .. label, gpu.neg, x)
        agree("add " .. label, gpu.add, x, y)
        agree("lt " .. label, gpu.lt, x, row)
        agree("addcmul " .. label, gpu.addcmul, x, y, row)
        agree("where " .. label, gpu.where, mask, x, y)
        agree("to " .. other .. " " .. label, function(a) return a:to(other) end, x)
        if #sizes > 1 then
          agree("tril " .. label, function(a) return a:tril(k) end, x)
          agree("triu " .. label, function(a, b) return a:triu(b, k) end, x, y)
        end
        local function three(a) return a:narrow(1, 1, 3) end
        agree("cross " .. label, function(a, b) return three(a):cross(three(b), 1) end, x, y)
        for d = 1, math.min(#sizes, 2) do
          agree("mode " .. label, function(a) return select(2, a:mode(d)) end, x)
          agree("median " .. label, function(a) return select(2, a:median(d)) end, x)
        end
        agree("fmod " .. label, function(a, b) return a:copy(b):add(1):cfmod(b) end, x, y)
        agree("maskedFill " .. label, function(a, m) return a:maskedFill(m, 3) end, x, mask)
      end
    end
  end)

  it("is finished past its last whole pack, and no further", function()
    for _, dtype in ipairs(support.dtypes) do
      for _, length in ipairs { 1, 7, 4099, 2 ^ 20 + 15 } do
        local x = gpu.empty(length + 16, { dtype = dtype, device = "cpu" }):random(1, 9)
        agree(dtype .. " " .. length, function(whole)
          local a = whole:narrow(1, 1, length)
          a:copy(gpu.where(a:gt(4), a + a, 7):long()):cdiv(a:clone())
          return whole
        end, { x, x:cuda() })
      end
    end
  end)

  it("is added at repeated indices in the CPU's order", function()
    local random = support.random(2)
    for _, dtype in ipairs { "float32", "float64", "bfloat16", "uint8" } do
      for _, sizes in ipairs {
        { 6, 40 },
        { 300, 33 },
        { 3000, 300 },
        { 9000, 1 },
        { 2000, 5 },
        { 130, 1500 },
        { 2, 1500, 3, 70 },
      } do
        local d, label = #sizes == 4 and 2 or 1, dtype .. " " .. table.concat(sizes, "x")
        local words =
          gpu.empty(sizes[d], { device = "cpu" }):uniform(0, math.log(sizes[d])):exp():long()
        local function draw()
          local host, device = twins(random, sizes, dtype, 0, 99)
          if dtype ~= "uint8" then device:copy(host:uniform(-1, 1)) end
          return { host, device }
        end
        local function dense(pair) return { pair[1]:clone(), pair[2]:clone() } end
        local indices = { words, words:cuda() }
        for _, name in ipairs { "indexAdd", "indexCopy" } do
          local function run(x, i, y) return x[name](x, d, i, y) end
          agree(name .. " " .. label, run, draw(), indices, draw())
          agree(name .. " dense " .. label, run, dense(draw()), indices, draw())
        end
        for along = 1, 2 do
          local each = { twins(random, sizes, "int64", 1, math.min(sizes[along], random(2, 50))) }
          for _, name in ipairs { "scatterAdd", "scatter" } do
            agree(
              name .. " " .. label,
              function(x, i, y) return x[name](x, along, i, y) end,
              draw(),
              each,
              draw()
            )
          end
        end
      end
    end
  end)

  it("is scanned along long rows as on the CPU", function()
    local random = support.random(3)
    for _, dtype in ipairs(support.dtypes) do
      for _, sizes in ipairs {
        { 1, 16384 },
        { 3, 50001 },
        { 700, 500 },
        { 701, 501 },
        { 1, 2 ^ 22 + 5 },
      } do
        local x = { twins(random, sizes, dtype, 0, 3) }
        agree(dtype .. " " .. sizes[2], function(a) return a:cumsum(2) end, x)
      end
    end
  end)

  support.it_with_room(2 ^ 33, "may span more than 2^31 elements", function()
    local whole = gpu.zeros(5, 2 ^ 30, { dtype = "uint8" })
    local corner, numbers = whole:narrow(2, 2 ^ 30 - 6, 7), gpu.range(1, 35):view(5, 7):byte()
    corner:copy(numbers):add(numbers):triu(corner, 1)
    support.same(numbers:triu(1) * 2, corner:index(2, gpu.range(1, 7):long()))
    support.same(corner:sum(), whole:sum())
  end)
end)
