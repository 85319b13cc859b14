-- The six points of the accuracy promise in docs/matmul.md, on every kernel.
local gpu = require "gpu"
local inputs = require "bench.matmul.inputs"
local products = require "spec.support.products"
local support = require "spec.support"

local assert_identical, exactly, integers =
  products.assert_identical, products.exactly, products.integers
local label, multiply = products.label, products.multiply

local NAN, INFINITY = 0 / 0, math.huge
local PROVED, FLOOR, WHOLE_FLOOR = 2 ^ -17, 2 ^ -21, 2 ^ -22
local SIXTEEN_BIT = { "float16", "bfloat16" }

local GPU_SHAPES = products.shapes
local CPU_SHAPES = { { 33, 47, 29 }, { 70, 65, 300 } }

local function sizes(shape) return shape[1], shape[2], shape[3] end

support.each_device("The accuracy promise", function(device)
  local shapes = device.kind == "cpu" and CPU_SHAPES or GPU_SHAPES
  before_each(function() gpu.manualSeed(4) end)

  it("puts infinities and NaNs where IEEE arithmetic does", function()
    for _, shape in ipairs(shapes) do
      local m, n, k = sizes(shape)
      m = math.max(m, 3)
      for _, dtype in ipairs(support.floats) do
        local a, b = gpu.randn(m, k):to(dtype), gpu.rand(k, n):add(1):to(dtype)
        a[2][k], a[m][1], b[k][n], b[k][3] = INFINITY, NAN, 0, -1
        local c = multiply(a, b)
        local kinds = gpu.zeros(m, n, { dtype = dtype })
        kinds[2]:fill(1)
        kinds[2][3], kinds[2][n] = -1, 2
        kinds[m]:fill(2)
        local found = gpu.zeros(m, n, { dtype = dtype }):maskedFill(gpu.ne(c, c), 2)
        found:maskedFill(gpu.eq(c, INFINITY), 1):maskedFill(gpu.eq(c, -INFINITY), -1)
        assert_identical(kinds, found, label(a, b))
      end
    end
  end)

  it("overflows only the sums that are too large", function()
    for _, shape in ipairs(shapes) do
      local m, n, k = sizes(shape)
      local a, b = gpu.rand(m, k):add(1), gpu.rand(k, n):add(1)
      a[m]:mul(2 ^ 64)
      b:select(2, n):mul(-2 ^ 64)
      local c = multiply(a, b)
      assert.equal(-INFINITY, c[m][n], label(a, b))
      c[m][n] = 0
      assert.equal(1, gpu.lt(c:abs(), INFINITY):min(), label(a, b))
    end
  end)

  it("copies entries exactly through one-hot matrices, identities among them", function()
    for _, shape in ipairs(shapes) do
      local m, n, k = sizes(shape)
      local function one_hot(lines, step)
        local picks = gpu.range(0, lines - 1):mul(step):fmod(k):view(lines, 1):expand(lines, k)
        return gpu.eq(picks, gpu.range(0, k - 1):view(1, k):expand(lines, k)):to "float32"
      end
      for _, step in ipairs(support.sanitized and { 7 } or { 1, 7 }) do
        local left, right = one_hot(m, step), one_hot(n, step):t()
        for _, family in ipairs {
          "normal",
          "constant",
          "scaled along k",
          "subnormal",
          "near the largest",
        } do
          local a, b = inputs.families[family](m, n, k)
          assert_identical(exactly(a, right), multiply(a, right), label(a, right, family))
          assert_identical(exactly(left, b), multiply(left, b), label(left, b, family))
        end
      end
    end
  end)

  it("multiplies integers exactly while their magnitudes sum to less than 2^24", function()
    for _, shape in ipairs(shapes) do
      local m, n, k = sizes(shape)
      local most = math.min(math.floor((2 ^ 24 - 1) / k), 2 ^ 22)
      local large = math.min(most, 2 ^ 11)
      local dense, few = integers(m, k, large), gpu.zeros(k, n)
      few:narrow(1, k - 2, 3):copy(integers(3, n, 2 ^ 11))
      local small = integers(k, n, math.floor(most / large))
      for _, pair in ipairs {
        { dense, small },
        { gpu.abs(dense), gpu.abs(small) },
        { integers(m, k, 2 ^ 11), few },
      } do
        assert_identical(
          exactly(pair[1], pair[2]),
          multiply(pair[1], pair[2]),
          label(pair[1], pair[2])
        )
      end
    end
  end)

  -- The sums climb far past what 16 bits hold exactly, then cancel; so do those of any splits.
  it("sums 16-bit products in float32 throughout", function()
    for _, shape in ipairs(shapes) do
      local m, n, k = sizes(shape)
      local half = math.floor((k - 1) / 2)
      local a, b = integers(m, k, 15):abs(), integers(k, n, 15):abs()
      a:narrow(2, half + 1, half):copy(a:narrow(2, 1, half))
      b:narrow(1, half + 1, half):copy(b:narrow(1, 1, half)):neg()
      for _, dtype in ipairs(SIXTEEN_BIT) do
        local left, right = a:to(dtype), b:to(dtype)
        assert_identical(exactly(left, right), multiply(left, right), label(left, right))
      end
    end
  end)

  it("gives the same bits every time", function()
    for _, shape in ipairs(shapes) do
      for _, family in ipairs { "normal", "heavy-tailed", "scaled along k" } do
        local a, b = inputs.families[family](sizes(shape))
        local first = a * b
        for _ = 1, support.sanitized and 1 or 3 do
          assert_identical(first, a * b, label(a, b, family))
        end
      end
    end
  end)

  it("adds a bias row to every row, wherever the result goes", function()
    for _, shape in ipairs(shapes) do
      local m, n, k = sizes(shape)
      for _, dtype in ipairs { "float32", "bfloat16", "float64" } do
        local a, b = integers(m, k, 2):to(dtype), integers(k, n, 2):to(dtype)
        local bias = integers(1, n, 9):to(dtype)
        local expected = (a:double() * b:double()):add(3, bias:double()):to(dtype)
        local holder = expected:clone():fill(NAN)
        assert_identical(expected, gpu.addmm(3, bias[1], a, b), label(a, b, "scaled"))
        -- Unscaled, and out of line.
        local shifted = a.new(n + 1):narrow(1, 2, n):copy(bias):mul(3)
        assert_identical(expected, gpu.addmm(shifted, a, b), label(a, b, "out of line"))
        assert_identical(expected, gpu.addmm(shifted:clone(), a, b), label(a, b, "plain"))
        assert_identical(expected, gpu.addmm(a.new(n, m):fill(NAN):t(), 3, bias, a, b), label(a, b))
        assert_identical(expected, gpu.addmm(holder, 3, holder[m]:copy(bias), a, b), label(a, b))
      end
    end
    local a, b, bias =
      integers(3 * 40, 7, 2):view(3, 40, 7), integers(3 * 7, 5, 2), integers(1, 5, 9)
    b = b:view(3, 7, 5)
    assert_identical(gpu.bmm(a, b):add(bias), gpu.baddbmm(bias, a, b))
  end)

  it("applies alpha and beta, and with k = 0 gives beta·c", function()
    for _, shape in ipairs(shapes) do
      local m, n, k = sizes(shape)
      for _, dtype in ipairs(support.floats) do
        local a, b, c =
          integers(m, k, 2):to(dtype), integers(k, n, 2):to(dtype), integers(m, n, 9):to(dtype)
        local expected = (a:to "float64" * b:to "float64")
          :mul(-0.5)
          :add(3, c:to "float64")
          :to(dtype)
        assert_identical(
          expected,
          gpu.matmul(a, b, { out = c:clone(), alpha = -0.5, beta = 3 }),
          label(a, b)
        )
        local left, right = gpu.empty(m, 0, { dtype = dtype }), gpu.empty(0, n, { dtype = dtype })
        assert_identical(gpu.mul(c, 3), gpu.matmul(left, right, { out = c, beta = 3 }))
      end
    end
  end)
end)

support.each_gpu("Products", function(device)
  before_each(function() gpu.manualSeed(5) end)

  local function assert_proved(a, b, note, c, reference)
    if gpu.matmulKernel(a, b) == "cublas" then return end
    reference = reference or inputs.reference(a, b)
    -- Each term may also lose the least subnormal number.
    local found = inputs.error(
      c or multiply(a, b),
      { exact = reference.exact, weight = gpu.add(reference.weight, a:size(2) * 2 ^ -149 / PROVED) }
    )
    assert.is_true(found <= PROVED, label(a, b, ("%s: %.3g"):format(note, found)))
  end

  -- Without LuaJIT's FFI there is no peer to compare with. Constant input has a single sum, which
  -- cuBLAS may get right by luck.
  local function assert_accurate(a, b, note, c)
    local reference = inputs.reference(a, b)
    c = c or multiply(a, b)
    assert_proved(a, b, note, c, reference)
    if note == "constant" or not pcall(require, "ffi") then return end
    local peers = c:clone()
    require("bench.peer").multiply(peers, a, b)
    for measure, floor in pairs { [inputs.error] = FLOOR, [inputs.whole_error] = WHOLE_FLOOR } do
      local found, allowed = measure(c, reference), math.max(floor, 2 * measure(peers, reference))
      assert.is_true(
        found <= allowed and found < INFINITY,
        label(a, b, ("%s: %.3g against %.3g"):format(note, found, allowed))
      )
    end
  end

  local function describe_families(families, title, check)
    local names = {}
    for name in pairs(families) do
      names[#names + 1] = name
    end
    table.sort(names)
    for _, name in ipairs(names) do
      it(title:format(name), function()
        local function try(m, n, k)
          local a, b = families[name](m, n, k)
          check(a, b, name)
        end
        for _, shape in ipairs(GPU_SHAPES) do
          try(sizes(shape))
        end
        if support.sanitized and name ~= "normal" then return end
        for _, k in ipairs { 1, 2, 17, 64, 128, 256, 4096 } do
          try(3000, 3000, k)
        end
        for _, k in ipairs { 1, 100, 3000, 100000, 3000000 } do
          try(1, 1, k)
          try(1, 40, k)
          try(9, 5, k)
          try(40, 40, k)
        end
        try(2048, 2048, 40000)
      end)
    end
  end

  describe_families(
    inputs.families,
    "err at most twice as much as cuBLAS on %s input",
    assert_accurate
  )
  describe_families(inputs.hostile, "keep the proved bound on %s input", assert_proved)

  -- Each row tries another place and size.
  it("keep the proved bound when one term dwarfs equal ones", function()
    for _, shape in ipairs {
      { 16384, 1024, 512 },
      { 16384, 256, 128 },
      { 4096, 16, 2048 },
      { 512, 500, 400 },
    } do
      local m, n, k = sizes(shape)
      local a = gpu.rand(m, 1):mul(2 ^ -21):expand(m, k):clone()
      a:scatter(2, gpu.empty(m, 1, { dtype = "int64" }):random(k), gpu.rand(m, 1):div(50):add(1))
      assert_proved(a, gpu.rand(1, n):div(50):add(1):expand(k, n):clone(), "one term")
    end
  end)

  it("round their operands to nearest at tf32's precision, and keep infinities and NaNs", function()
    local a, one = gpu.rand(512, 512):add(1), gpu.eye(512)
    for _, pair in ipairs { { a, one }, { one, a }, { a:t(), one:t() }, { one, a:t() } } do
      local c = gpu.matmul(pair[1], pair[2], { precision = "tf32" })
      assert.is_true((c - pair[1] * pair[2]):abs():max() <= 2 ^ -11)
    end
    local b = a:clone()
    a[1][1], a[2][1], b[1][3] = INFINITY, NAN, -1
    local c = gpu.matmul(a, b, { precision = "tf32" })
    assert.same({ INFINITY, -INFINITY }, { c[1][1], c[1][3] })
    assert.equal(512, gpu.ne(c, c):sum())
  end)

  it("are accurate on both sides of every change of kernel", function()
    local paths = {
      function(size) return size, size, size end,
      function(size) return size, 4096, 2048 end,
      function(size) return 3000, 3000, size end,
      function(size) return 16, 4096, size end,
    }
    local row = gpu.empty(1, 4096 * 4096)
    local function kernel(m, n, k)
      return gpu.matmulKernel(
        row:narrow(2, 1, m * k):view(m, k),
        row:narrow(2, 1, k * n):view(k, n)
      )
    end
    local names = support.sanitized and { "normal" } or { "normal", "positive", "heavy-tailed" }
    local changes = 0
    for _, path in ipairs(paths) do
      local seen = {} -- some changes recur with the alignment
      for size = 2, 2048 do
        local before, after = kernel(path(size - 1)), kernel(path(size))
        if before ~= after and not seen[before .. after] then
          changes, seen[before .. after] = changes + 1, true
          for _, name in ipairs(names) do
            for side = size - 1, size do
              local a, b = inputs.families[name](path(side))
              assert_accurate(a, b, name)
            end
          end
        end
      end
    end
    assert.is_true(changes > 0 or tonumber(device.capability) < 8)
  end)

  it("judge each replay of a graph by its own data", function()
    for _, shape in ipairs(GPU_SHAPES) do
      local m, n, k = sizes(shape)
      local a, b, c = gpu.zeros(m, k), gpu.zeros(k, n), gpu.empty(m, n)
      local replay = gpu.capture(function() gpu.matmul(a, b, { out = c }) end)
      for _, name in ipairs {
        "normal",
        "scaled along k",
        "results near the largest",
        "one-hot",
        "0/1",
      } do
        local new_a, new_b = inputs.families[name](m, n, k)
        a:copy(new_a)
        b:copy(new_b)
        c:fill(NAN)
        replay()
        assert_identical(a * b, c, label(a, b, name))
      end
    end
  end)

  it("can be captured before cuBLAS has ever been used", function()
    local source = [[
      local options = { dtype = "float64" }
      local a, c = gpu.ones(300, 300, options), gpu.zeros(300, 300, options)
      gpu.capture(function() gpu.matmul(a, a, { out = c }) end)()
      io.write(("%d"):format(c[300][300]))]]
    assert.equal("300", (support.run_lua(source, device)))
  end)

  it("run on several streams at once", function()
    local streams, cases = { gpu.stream(), gpu.stream(), gpu.stream() }, {}
    for i, name in ipairs { "normal", "heavy-tailed", "results near the largest" } do
      local a, b = inputs.families[name](1024, 1024, 2048)
      cases[i] = { a = a, b = b, expected = a * b }
    end
    for _ = 1, 5 do
      for i, case in ipairs(cases) do
        streams[i]:run(function() case.c = case.a * case.b end)
      end
    end
    for _, case in ipairs(cases) do
      assert_identical(case.expected, case.c)
    end
  end)

  it("keep the promise when no scratch can be had", function()
    for _, shape in ipairs {
      { 2048, 2048, 1024 },
      { 513, 640, 12001 },
      { 20, 24, 200000 },
      { 100, 100, 200000 },
    } do
      local m, n, k = sizes(shape)
      local a, b = inputs.families.positive(m, n, k)
      local c = gpu.empty(m, n):fill(NAN)
      support.with_limit(device, 0, function() gpu.matmul(a, b, { out = c }) end)
      assert_accurate(a, b, "no scratch", c)

      a, b, c =
        integers(m, k + 1, 3):to "float16",
        integers(k + 1, n, 3):to "float16",
        c:to "float16":fill(NAN)
      support.with_limit(device, 0, function() gpu.matmul(a, b, { out = c }) end)
      assert_identical(exactly(a, b), c, label(a, b))
    end
  end)

  it("ignore NVIDIA_TF32_OVERRIDE, and load cuBLAS only when they use it", function()
    local source = [[
      local gpu = require "gpu"
      gpu.use(%d)
      local function report(m, n, k)
        local a = gpu.randn(m, k)
        local changed = gpu.ne(a * gpu.eye(k, n), a):max()
        print(changed == 0, io.open("/proc/self/maps"):read("*a"):find "libcublas" ~= nil)
      end
      report(64, 64, 64)
      report(1, 8192, 8192)]]
    local output = support.shell(
      ("NVIDIA_TF32_OVERRIDE=1 %s -e %s"):format(
        support.quote(support.interpreter),
        support.quote(source:format(device.index))
      )
    )
    assert.equal(
      ("true\t%s\ntrue\ttrue\n"):format(tostring(tonumber(device.capability) < 8)),
      output
    )
  end)
end)
