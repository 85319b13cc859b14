-- The product's kernels at the edges of their tiles, and of 32 bits.
local gpu = require "gpu"
local products = require "spec.support.products"
local support = require "spec.support"

local assert_identical, exactly, integers =
  products.assert_identical, products.exactly, products.integers
local label, multiply = products.label, products.multiply

local NAN = 0 / 0

-- The same values, perhaps transposed in memory, and `offset` elements out of line among NaNs.
local function laid_out(t, transposed, offset)
  if transposed then return laid_out(t:t(), false, offset):t() end
  local frame = gpu.empty(t:size(1), t:size(2) + offset, { dtype = t:dtype() }):fill(NAN)
  return frame:narrow(2, offset + 1, t:size(2)):copy(t)
end

support.each_gpu("The product's kernels", function(device)
  before_each(function() gpu.manualSeed(6) end)

  -- Small integers make every dtype's product exact, so that a single misplaced entry shows.
  it("are exact around every tile edge, in every layout and alignment", function()
    local random = support.random(6)
    local function near(multiple, fewest, most)
      local steps = { -9, -8, -1, 0, 0, 1, 4, 8 }
      return multiple * random(fewest, most) + steps[random(1, #steps)]
    end
    local kinds = {
      function() return near(16, 1, 4), near(32, 1, 4), near(128, 1, 5) end,
      function() return random(2, 16), near(32, 8, 140), near(128, 9, 40) end,
      function() return near(32, 8, 140), random(2, 16), near(128, 9, 40) end,
      function() return near(32, 12, 15), near(64, 6, 7), near(64, 1, 8) end,
      function() return random(2, 8), near(32, 8, 60), near(256, 4, 30) end,
      function() return near(32, 8, 60), random(2, 8), near(256, 4, 30) end,
      function() return random(17, 200), near(128, 6, 40), near(32, 20, 90) end,
      function() return near(128, 16, 40), near(32, 16, 60), near(16, 1, 8) end,
      function() return near(64, 90, 150), near(64, 9, 16), near(16, 1, 3) end,
      function() return near(32, 2, 12), near(32, 2, 12), near(32, 250, 400) end,
      function() return near(128, 15, 19), near(128, 15, 19), near(64, 5, 20) end,
      function() return near(128, 5, 7), near(128, 5, 7), near(128, 80, 120) end,
    }
    for round = 0, 23 do
      for _, kind in ipairs(kinds) do
        local m, n, k = kind()
        local a, b = integers(m, k, 15), integers(k, n, 15)
        -- A subnormal beside a large entry puts a row in doubt.
        if round % 3 > 0 then a:maskedFill(gpu.lt(gpu.rand(m, k), 0.8), 0) end
        for _, dtype in ipairs { "float32", random(0, 1) == 0 and "float16" or "bfloat16" } do
          if dtype == "float32" and round % 3 == 2 then
            a[1]:fill(0)
            a[1][1], a[1][2] = 2 ^ 12, 2 ^ -149
            b[2]:fill(0)
          end
          local left = laid_out(a:to(dtype), round % 2 == 1, random(0, 1) * random(1, 8))
          local right = laid_out(b:to(dtype), round % 4 >= 2, random(0, 1) * random(1, 8))
          assert_identical(
            exactly(left, right),
            multiply(left, right, random(0, 8)),
            label(left, right, "round " .. round)
          )
        end
      end
    end
  end)

  it("are exact on aligned 16-bit and tf32 operands, whatever lies past their edges", function()
    local random = support.random(7)
    -- Rows start at multiples of 16 or 128 bytes, among NaNs, and the batch may lie between them.
    local function aligned(batch, rows, columns, dtype, transposed)
      if transposed then return aligned(batch, columns, rows, dtype):transpose(2, 3) end
      local step = dtype == "float32" and 32 or 8
      local width, interleaved =
        step * (math.ceil(columns / step) + random(0, 2)), random(1, 3) == 1
      local frame = interleaved
          and gpu.empty(rows + 1, batch, width, { dtype = dtype }):transpose(1, 2)
        or gpu.empty(batch, rows + 1, width, { dtype = dtype })
      local part = frame:fill(NAN):narrow(2, 1, rows):narrow(3, 1, columns)
      return part:copy(integers(batch * rows, columns, 7))
    end
    local function size(most)
      return math.max(2, 64 * random(0, most) + random(-9, 9) * random(0, 1))
    end
    local is_hopper = gpu.matmulKernel(gpu.empty(16, 16):half(), gpu.empty(16, 16):half())
      == "direct"
    local function near(multiple) return multiple - random(0, 20) * random(0, 1) end
    -- Each gives a batch size, m, n and k.
    local kinds = {
      function() return 1, size(8), size(8), size(17) end,
      function() return random(2, 3), size(4), size(4), size(17) end,
      function() return random(200, 600), near(64), near(64), near(64) end,
    }
    local seen = {}
    for round = 0, support.sanitized and 59 or 179 do
      local dtype = ({ "float16", "bfloat16", "float32" })[round % 3 + 1]
      local batch, m, n, k = kinds[random(1, #kinds)]()
      local a = aligned(batch, m, k, dtype, round % 2 == 1)
      local b = aligned(random(1, 2) == 1 and 1 or batch, k, n, dtype, round % 4 >= 2)
      local what = label(a, b, "round " .. round)
      local out = gpu.empty(batch, m, n + 1, { dtype = dtype }):fill(NAN)
      local options = { out = out:narrow(3, 2, n), precision = "tf32" }
      seen[gpu.matmulKernel(a, b, options)] = true
      assert_identical(exactly(a, b), gpu.matmul(a, b, options), what)
      assert.is_false(out:select(3, 1):eq(out:select(3, 1)):any(), what)
      local scaled = (a:double() * b:double()):mul(-0.5):add(6):to(dtype)
      options.out, options.alpha, options.beta = scaled:clone():fill(3), -0.5, 2
      assert_identical(scaled, gpu.matmul(a, b, options), what)
    end
    assert.equal(is_hopper, seen.direct == true and seen.tf32 == true)
  end)

  it("are exact on small and thin operands in whole vectors, with a bias", function()
    local random = support.random(9)
    for round = 0, 239 do
      local dtype = round % 2 == 0 and "float32" or support.floats[random(3, 4)]
      local m, n, k = random(1, 8), 8 * random(1, 130), 8 * random(1, 2 ^ random(2, 10))
      if round % 4 == 2 then
        m, n, k = 4 * random(1, 60), 4 * random(1, 60), 4 * random(1, 200)
      end
      local a = laid_out(integers(m, k, 7):to(dtype), m > 8 and random(0, 1) == 1, 8)
      local b = laid_out(integers(k, n, 7):to(dtype), random(0, 1) == 1, 8)
      if round % 3 == 0 then
        a, b = b:t(), a:t()
      end
      local bias = integers(1, b:size(2), 7):to(dtype)
      assert_identical(exactly(a, b), multiply(a, b), label(a, b))
      local biased = gpu.addmm(bias:double(), a:double(), b:double()):to(dtype)
      assert_identical(biased, gpu.addmm(bias, a, b), label(a, b))
    end
  end)

  it("multiply batches, in which one matrix may serve all", function()
    for _, shape in ipairs {
      { 17, 33, 70, 5 },
      { 9, 40, 9000, 3 },
      { 4, 200, 1600, 3 },
      { 36, 72, 264, 5 },
      { 515, 770, 1100, 5 },
      { 512, 512, 6000, 2 },
      { 2, 3, 4, 70000 },
    } do
      local m, n, k, batch = support.unpack(shape)
      for _, dtype in ipairs { "float32", "bfloat16" } do
        local a = integers(batch * m, k, 15):to(dtype):view(batch, m, k)
        local b = integers(batch * k, n, 15):to(dtype):view(batch, k, n)
        for _, pair in ipairs { { a, b }, { a[1], b }, { b:transpose(2, 3), a[1]:t() } } do
          assert_identical(
            exactly(pair[1], pair[2]),
            gpu.matmul(pair[1], pair[2]),
            label(pair[1], pair[2])
          )
        end
      end
    end
  end)

  -- A kernel may start before the one ahead of it has finished, and must wait for it by itself.
  it("read what the work just ahead of them wrote, in graphs too", function()
    for _, shape in ipairs {
      { 128, 128 },
      { 500, 500 },
      { 3000, 8 },
      { 768, 1, "bfloat16" },
      { 800, 800 },
      { 1700, 1700 },
      { 1024, 1024, "float16" },
      { 2048, 2048, "bfloat16" },
    } do
      local m, n, dtype = shape[1], shape[2], shape[3] or "float32"
      local minus = gpu.eye(m):neg():to(dtype)
      local start = integers(m, n, 100):to(dtype)
      local x, y = start:clone(), start:clone():zero()
      local function steps()
        for _ = 1, 25 do
          gpu.matmul(minus, x, { out = y }):add(-1)
          gpu.matmul(minus, y, { out = x })
          gpu.matmul(minus, x, { out = y })
          gpu.matmul(minus, y, { out = x })
        end
      end
      steps()
      local replay = gpu.capture(steps)
      replay()
      replay()
      assert_identical(start:add(75), x, label(minus, x))
    end
  end)

  describe("on very large operands", function()
    local function it_if_room(name, body)
      if device.freeMemory > 18 * 2 ^ 30 then return it(name, body) end
      pending(name .. ": needs 18 GiB")
    end
    after_each(gpu.trim)

    it_if_room("work in panels, within 2 GiB of scratch", function()
      local a, b = integers(300000, 1300, 15), integers(1300, 300, 15)
      local c = gpu.empty(300000, 300):fill(NAN)
      local unlimited = a * b
      support.with_limit(device, 2 ^ 31, function() gpu.matmul(a, b, { out = c }) end)
      for first = 1, 300000, 50000 do
        local rows = a:narrow(1, first, 50000)
        assert_identical(exactly(rows, b), c:narrow(1, first, 50000), label(a, b))
      end
      assert_identical(c, unlimited)
    end)

    it_if_room("copy one unaligned 16-bit operand in panels, within 200 MiB of scratch", function()
      local g = integers(2048, 40001, 1):to "bfloat16"
      local w, x = integers(40001, 256, 1):to "bfloat16", integers(2048, 256, 1):to "bfloat16"
      for _, pair in ipairs { { g, w }, { g:t(), x }, { w:t(), g:t() } } do
        local a, b = pair[1], pair[2]
        local exact, bias = a:float() * b:float(), integers(1, b:size(2), 3):to "bfloat16"
        local wide, narrow = exact:clone(), exact:to "bfloat16"
        support.with_limit(device, 200 * 2 ^ 20, function()
          gpu.matmul(a, b, { out = wide, dtype = "float32", alpha = 2, beta = -1 })
          gpu.addmm(narrow, bias, 2, a, b)
        end)
        assert_identical(exact, wide, label(a, b))
        assert_identical(exact:mul(2):add(bias:float()):to "bfloat16", narrow, label(a, b))
      end
    end)

    it_if_room("reach rows that lie more than 2^31 bytes, or elements, apart", function()
      local memory = gpu.empty(2 ^ 32 + 2 ^ 13, { dtype = "bfloat16" })
      for _, leading in ipairs { 2 ^ 30 + 4096, 2 ^ 31 + 4096 } do
        local wide =
          memory:narrow(1, 1, 2 * leading):view(2, leading):narrow(2, leading - 4095, 4096)
        local square, two =
          integers(4096, 4096, 3):to "bfloat16", integers(4096, 2, 3):to "bfloat16"
        wide:copy(integers(2, 4096, 3))
        assert_identical(exactly(wide, square), wide * square, label(wide, square))
        assert_identical(exactly(two, wide), two * wide, label(two, wide))
        assert_identical(exactly(two:t(), square), gpu.matmul(two:t(), square, { out = wide }))
      end
    end)

    it_if_room("sum more than 2^31 terms", function()
      local k = 2 ^ 31 + 300
      local row = gpu.zeros(1, k, { dtype = "float16" })
      row[1][1], row[1][2 ^ 30], row[1][k] = 1, 2, 3
      assert.equal(14, (row * row:t())[1][1])
    end)

    it_if_room("write more than 2^31 results", function()
      for _, dtype in ipairs { "float32", "bfloat16" } do
        local a, b = integers(47001, 128, 3):to(dtype), integers(128, 47001, 3):to(dtype)
        local c = a * b
        for _, first in ipairs { 1, 45600, 46802 } do
          assert_identical(
            exactly(a:narrow(1, first, 200), b),
            c:narrow(1, first, 200),
            label(a, b)
          )
        end
        c:free()
      end
    end)
  end)
end)
