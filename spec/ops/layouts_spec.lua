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
        agree("maskedSelect " .. label, gpu.maskedSelect, x, mask)
        agree(
          "maskedCopy " .. label,
          function(a, b, m) return a:maskedCopy(m, b[m]) end,
          x,
          y,
          mask
        )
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
      for _, length in ipairs { 1, 7, 4099, 2 ^ 20 + 15, 2 ^ 22 + 15 } do
        local x = gpu.empty(length + 16, { dtype = dtype, device = "cpu" }):random(1, 9)
        agree(dtype .. " " .. length, function(whole)
          local a = whole:narrow(1, length > 2 ^ 22 and 2 or 1, length)
          a:copy(gpu.where(a:gt(4), a + a, 7):long()):cdiv(a:clone())
          return whole
        end, { x, x:cuda() })
      end
    end
  end)

  it("divides every byte by every other, and by numbers that are not bytes", function()
    local all = gpu.range(0, 255, { device = "cpu" }):byte()
    local a, b = all:repeatTensor(255, 1), all:sub(2, -1):unsqueeze(2)
    for _, name in ipairs { "cdiv", "cfmod", "cremainder" } do
      agree(name, gpu[name], { a, a:cuda() }, { b, b:cuda() })
    end
    for _, divisor in ipairs { 3, 255, 256, -7 } do
      agree("% " .. divisor, function(x) return x % divisor end, { a, a:cuda() })
    end
  end)

  it("is added at repeated indices in the CPU's order", function()
    local random = support.random(2)
    for _, dtype in ipairs { "float32", "float64", "bfloat16", "uint8", "int64" } do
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
          if dtype:find "float" then device:copy(host:uniform(-1, 1)) end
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

  it("is reduced over several dimensions as on the CPU", function()
    local random = support.random(5)
    local shapes = { { 7, 3, 131 }, { 300, 12, 200 }, { 2, 3, 70001 }, { 5, 4, 3, 2, 130 } }
    for _, dtype in ipairs { "float32", "float64", "bfloat16" } do
      for _, sizes in ipairs(shapes) do
        for _ = 1, 3 do
          local host, device = twins(random, sizes, dtype, 0, 3)
          local over = #sizes == 3 and { 1, 3 } or { 1, 3, 5 }
          for _, name in ipairs { "var", "std", "sum", "mean" } do
            local expected, actual = host[name](host, over), device[name](device, over):cpu()
            assert.same(expected:size(), actual:size())
            local worst = gpu.cdiv(actual:double(), expected:double()):add(-1):abs():max()
            assert.is_true(worst < (dtype == "bfloat16" and 0.01 or 1e-6), name .. " " .. dtype)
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
        { 3001, 17 },
        { 90, 9001 },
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
  local random
  before_each(function() random = support.random(2) end)

  -- Its lines are columns if `transposed`. They have gaps between them, and some within.
  local function draw(sizes, dtype, transposed)
    local stored, step = { support.unpack(sizes) }, random(1, 3) == 1 and random(2, 4) or 1
    local rank, length = #sizes, sizes[transposed and #sizes - 1 or #sizes]
    local spare = random(0, 1) * random(1, 9)
    stored[rank - 1], stored[rank] = sizes[transposed and rank or rank - 1], length + spare
    stored[rank + 1] = step
    local host = gpu.empty(stored, { dtype = dtype, device = "cpu" }):random(1, 9)
    local skipped = random(0, spare)
    local function view(x)
      x = x:select(-1, step):narrow(-1, 1 + skipped, length)
      return transposed and x:transpose(-1, -2) or x
    end
    return { view(host), view(host:cuda()) }
  end

  it("are mapped and converted as on the CPU, whatever their sizes and alignment", function()
    for _, dtype in ipairs(support.dtypes) do
      for _, columns in ipairs { 2, 9, 64, 65, 127, 128, 129, 263, 1031 } do
        local rows = math.ceil(random(70000, 300000) / columns)
        local sizes = random() < 0.3 and { 2, rows - rows % 8 + 8, columns } or { rows, columns }
        local label, x = dtype .. " " .. table.concat(sizes, "x"), draw(sizes, dtype, true)
        local row, column = draw({ 1, columns }, dtype), draw({ sizes[#sizes - 1], 1 }, dtype, true)
        local other, plain = support.dtypes[random(1, 7)], draw(sizes, dtype)
        agree("neg " .. label, gpu.neg, x)
        agree("clone " .. label, function(a) return a:clone() end, x)
        agree("to " .. other .. " " .. label, function(a) return a:to(other) end, x)
        agree("gt " .. label, function(a) return a:gt(4) end, x)
        agree("fmod " .. label, gpu.fmod, x, draw(sizes, dtype, true))
        agree("a row " .. label, gpu.lt, x, row)
        agree("a column " .. label, gpu.csub, column, x)
        agree("by rows " .. label, gpu.fmod, plain, x)
        agree("in place " .. label, function(a, b) return a:clone():add(b) end, plain, x)
        agree("three " .. label, gpu.addcmul, plain, x, row)
        agree("clamp " .. label, function(a) return gpu.clamp(a, 3, 6) end, x)
        agree("a bound " .. label, function(a) return gpu.clamp(a, a.new { 3 }, 6) end, x)
      end
    end
  end)

  it(
    "report a zero divisor or reversed bounds, but nothing that lies between their lines",
    function()
      local stored = gpu.zeros(301, 405, { dtype = "int32" })
      local x = stored:sub(1, -1, 2, -3):fill(2):t()
      assert.equal(x:nElement(), gpu.cdiv(x, x):sum())
      local out = gpu.zeros(x:size(), { dtype = "int32" })
      support.fails(function() out:clamp(x, x.new { 5 }, 4):sum() end, "bound")
      assert.is_false(out:any())
      x[-1][-1] = 0
      support.fails(function() gpu.cdiv(x, x):sum() end, "by 0")
    end
  )
end)
