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
        if dtype:find "float" then
          agree("bytes " .. label, gpu.csub, draw(sizes, "uint8"), x)
          agree("a mask " .. label, gpu.cmul, x, mask)
        end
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

  it("gets the random numbers that a contiguous tensor does, and nothing beside it", function()
    local random = support.random(3)
    local fills = { "uniform", "normal", "logNormal", "exponential", "cauchy" }
    for _, dtype in ipairs(support.dtypes) do
      for _, sizes in ipairs(SHAPES) do
        for _, name in ipairs { "bernoulli", "geometric", "random", fills[random(1, #fills)] } do
          local x = select(2, twins(random, sizes, dtype, 1, 9))
          if random() < 0.5 then x = x:transpose(1, -1) end
          local whole = x:storage():clone()
          local expected = whole.new(whole, x:storageOffset(), x:size(), x:stride())
          local function fill(tensor)
            gpu.manualSeed(5)
            return tensor[name](tensor, ({ geometric = 0.5, random = 100 })[name])
          end
          if
            dtype:find "float"
            or name == "bernoulli"
            or name == "geometric"
            or name == "random"
          then
            expected:copy(fill(x:clone()))
            assert(
              whole:equal(fill(x):storage()),
              name .. " " .. dtype .. " " .. table.concat(sizes, "x")
            )
          end
        end
      end
    end
  end)

  it("is read across the ends of rows, at any alignment and step", function()
    local random = support.random(4)
    for _, dtype in ipairs(support.dtypes) do
      for _, columns in ipairs { 2, 5, 8, 17, 32, 1001 } do
        local function draw(rows, width, of)
          local step, gap = random(1, 3), random(0, 1) * random(1, 9)
          local sizes, strides = { rows, width }, { width * step + gap, step }
          local host = gpu.empty(rows * strides[1] + 9, { dtype = of or dtype, device = "cpu" })
          local offset, device = random(1, 9), host:random(of and 0 or 1, 9):cuda()
          return {
            host.new(host, offset, sizes, strides),
            device.new(device, offset, sizes, strides),
          }
        end
        local label, x = dtype .. " " .. columns, draw(301, columns)
        agree("neg " .. label, gpu.neg, x)
        agree("lt " .. label, gpu.lt, x, draw(301, 1))
        agree("addcmul " .. label, gpu.addcmul, x, draw(1, columns), draw(301, columns))
        agree("where " .. label, gpu.where, draw(301, columns, "uint8"), x, draw(301, 1))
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

support.each_gpu("transposed operands", function()
  it("are mapped as on the CPU, whatever their sizes and alignment", function()
    local random = support.random(2)
    local function transposed(sizes, dtype)
      local rank = #sizes
      local stored = { support.unpack(sizes) }
      stored[rank - 1], stored[rank] = sizes[rank], sizes[rank - 1] + random(0, 9)
      local host = gpu.empty(stored, { dtype = dtype, device = "cpu" }):random(1, 9)
      local skipped = random(0, stored[rank] - sizes[rank - 1])
      local function view(x) return x:narrow(-1, 1 + skipped, sizes[rank - 1]):transpose(-1, -2) end
      return { view(host), view(host:cuda()) }
    end
    for _, dtype in ipairs(support.dtypes) do
      for _, columns in ipairs { 2, 9, 64, 65, 127, 128, 129, 263, 1031 } do
        local rows = math.ceil(70000 / columns) + random(0, 50)
        local sizes = random() < 0.3 and { 2, rows - rows % 8 + 8, columns } or { rows, columns }
        local label, x = dtype .. " " .. table.concat(sizes, "x"), transposed(sizes, dtype)
        agree("neg " .. label, gpu.neg, x)
        agree("clamp " .. label, function(a) return gpu.clamp(a, 3, 6) end, x)
        agree("gt " .. label, function(a) return a:gt(4) end, x)
        agree("fmod " .. label, gpu.fmod, x, transposed(sizes, dtype))
        agree("a row " .. label, gpu.lt, x, transposed({ 1, columns }, dtype))
        agree("a column " .. label, gpu.csub, transposed({ sizes[#sizes - 1], 1 }, dtype), x)
      end
    end
  end)
end)
