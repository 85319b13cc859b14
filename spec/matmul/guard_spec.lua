-- Input aimed at the guard of `split`, and what the proved bound assumes of the tensor cores.
local gpu = require "gpu"
local inputs = require "bench.matmul.inputs"
local products = require "spec.support.products"
local support = require "spec.support"

local assert_identical, exactly, label = products.assert_identical, products.exactly, products.label

local PROVED = 2 ^ -17
-- On Hopper: `split` whole and with its last wave split along k, and `wide`.
local SHAPES = { { 2048, 2048, 1500 }, { 1000, 900, 9000 }, { 300, 500, 700 } }

local function transposed(t) return t:t():contiguous():t() end

-- Also adds the product to a bias and to an old result, which a redone entry must still find there.
local function assert_proved(a, b, note)
  if gpu.matmulKernel(a, b) == "cublas" then
    return pending "this GPU leaves the product to cuBLAS"
  end
  local reference, c = inputs.reference(a, b), products.multiply(a, b)
  local found = inputs.error(c, reference)
  assert.is_true(found <= PROVED, label(a, b, ("%s: %.3g"):format(note, found)))
  assert_identical(c, a:clone() * b:clone(), label(a, b, "again"))
  assert_identical(
    gpu.mul(c, 3),
    gpu.matmul(a, b, { out = c:clone(), beta = 2 }),
    label(a, b, "beta")
  )
  local bias = gpu.randn(1, c:size(2))
  assert_identical(c + bias, gpu.addmm(bias[1], a, b), label(a, b, "bias"))
  found = inputs.error(transposed(a) * transposed(b), reference)
  assert.is_true(found <= PROVED, label(a, b, ("%s, transposed: %.3g"):format(note, found)))
end

support.each_gpu("The guard of the float32 product", function()
  before_each(function() gpu.manualSeed(7) end)

  local function for_each_shape(title, make)
    it(title, function()
      for _, shape in ipairs(SHAPES) do
        local m, n, k = support.unpack(shape)
        local a, b = gpu.randn(m, k), gpu.randn(k, n)
        make(a, b, m, n, k)
        assert_proved(a, b, title)
      end
    end)
  end

  -- Gives those rows a huge first entry, which those columns meet with a zero.
  local function hide_huge(a, b, rows, columns)
    a:sub(1, rows, 1, 1):fill(2 ^ 36)
    b:sub(1, 1, 1, columns):zero()
  end

  for_each_shape("redoes one doubtful entry", function(a, b) hide_huge(a, b, 1, 1) end)
  for_each_shape("redoes a few doubtful entries", function(a, b) hide_huge(a, b, 20, 30) end)
  for_each_shape("redoes a doubtful corner", function(a, b) hide_huge(a, b, 200, 300) end)
  for_each_shape(
    "redoes millions of doubtful entries",
    function(a, b, m, n) hide_huge(a, b, m, n) end
  )

  for_each_shape("finds entries that are made only of tiny terms", function(a, b, _, _, k)
    local tiny = gpu.range(1, k):fmod(4):eq(0):to "float32"
    a:sub(1, 70):cmul(gpu.mul(tiny, 2 ^ -45):add(1 - tiny))
    b:sub(1, -1, 5, 9):cmul(tiny:view(k, 1))
  end)

  for_each_shape("finds entries that are made only of tiny stretches of k", function(a, b)
    a:sub(1, 3, 513, -1):mul(2 ^ -60)
    a:sub(4, 6, 513, -1):mul(2 ^ -38)
    b:sub(1, 512, 1, 40):zero()
  end)

  for_each_shape("keeps structural zeros beside lossy entries", function(a, b, m, n, k)
    a:cmul(gpu.rand(m, k):mul(-30):exp()):triu(math.floor(k / 2) - 100)
    b:cmul(gpu.rand(k, n):mul(-3):exp()):triu()
  end)

  for_each_shape("takes lines of any magnitude", function(a, b, m, n)
    a:lshift(gpu.rand(m, 1):mul(200):floor():add(-140):expand(m, a:size(2)))
    b:lshift(gpu.rand(1, n):mul(10):floor():add(45):expand(b:size(1), n))
  end)

  for_each_shape("takes operands with and without second parts", function(a) a:mul(100):floor() end)
  for_each_shape("takes a second operand of 16 bits", function(_, b) b:copy(b:half()) end)

  it("packs a matrix once for XᵀX, with the same bits", function()
    for _, family in ipairs { "normal", "scaled along k", "0/1" } do
      local x = inputs.families[family](6000, 1, 1100)
      assert_identical(x:clone():t() * x, x:t() * x, family)
      assert_identical(x:clone() * x:t(), x * x:t(), family)
    end
  end)

  it("is exact for an identity in a batch of other matrices", function()
    local a, b = gpu.randn(2, 2048, 2048), gpu.randn(2, 2048, 2048)
    a[2]:copy(gpu.eye(2048))
    assert_identical(b[2], (a * b)[2], label(a, b))
    assert_identical(b[2], (b * a)[2], label(b, a))
  end)

  it("is exact for one-hot operands at every size", function()
    local random = support.random(9)
    local function size(most) return math.ceil(most ^ random()) end
    for _ = 1, support.sanitized and 10 or 120 do
      local m, n, k = size(5000), size(5000), size(9000)
      local one_hot, dense = inputs.families["one-hot"](m, n, k)
      dense:cmul(gpu.rand(k, n):mul(-60):exp())
      assert_identical(exactly(one_hot, dense), one_hot * dense, label(one_hot, dense))
      assert_identical(
        exactly(dense:t(), one_hot:t()),
        dense:t() * one_hot:t(),
        label(one_hot, dense)
      )
    end
  end)
end)

-- `direct` makes 16 steps of k in one wgmma. Where the large terms cancel, a 16-bit result shows
-- all that is left of the small ones.
support.each_gpu("The tensor cores", function()
  local function sum_of(dtype, left, right)
    local a, b = gpu.zeros(16, 64), gpu.zeros(64, 16)
    for k, value in pairs(left) do
      a[1][k], b[k][1] = value, right[k]
    end
    a, b = a:to(dtype), b:to(dtype)
    if gpu.matmulKernel(a, b) ~= "direct" then return nil end
    return (a * b)[1][1]
  end

  local function assumption(title, check)
    it(title, function()
      if not sum_of("float16", {}, {}) then return pending "this GPU has no wgmma" end
      check "float16"
      check "bfloat16"
    end)
  end

  assumption("cut a term by less than 2^-25 of the largest beside it", function(dtype)
    for place = 3, 16 do
      assert.equal(
        2 ^ -5,
        sum_of(dtype, { 2 ^ 10, 2 ^ 10, [place] = 2 ^ -5 }, { 2 ^ 10, -2 ^ 10, [place] = 1 })
      )
    end
    -- The accumulator is one of the terms.
    assert.equal(
      2 ^ -5,
      sum_of(dtype, { 2 ^ -5, [17] = 2 ^ 10, [18] = 2 ^ 10 }, { 1, [17] = 2 ^ 10, [18] = -2 ^ 10 })
    )
    assert.equal(
      2 ^ -5,
      sum_of(dtype, { 2 ^ 10, [17] = 2 ^ 10, [18] = 2 ^ -5 }, { 2 ^ 10, [17] = -2 ^ 10, [18] = 1 })
    )
  end)

  assumption(
    "keep 24 bits of a sum",
    function(dtype)
      assert.equal(
        2 ^ -3,
        sum_of(dtype, { 2 ^ 10, 2 ^ -3, [17] = 2 ^ 10 }, { 2 ^ 10, 1, [17] = -2 ^ 10 })
      )
    end
  )

  assumption("multiply exactly, subnormal float16 numbers too", function(dtype)
    local step = support.epsilon[dtype]
    assert.equal(
      1024 * step ^ 2,
      sum_of(dtype, { 1 + step, 1 + 2 * step }, { 1024 * (1 + step), -1024 })
    )
    assert.equal(2 ^ -10, sum_of(dtype, { 2 ^ -24 }, { 2 ^ 14 }))
  end)

  assumption("do not count a huge number times zero as the largest term", function(dtype)
    local huge, tiny = 2 ^ 15, 2 ^ -12
    if dtype == "bfloat16" then
      huge, tiny = 2 ^ 127, 2 ^ -60
    end
    assert.equal(tiny * tiny, sum_of(dtype, { huge, 0, tiny }, { 0, huge, tiny }))
  end)

  assumption("overflow to infinity, and not to the largest number", function(dtype)
    if dtype == "float16" then return end -- whose products cannot overflow
    local sum = sum_of(dtype, { 2 ^ 127, 2 ^ 127, [17] = 2 ^ 127 }, { 1, 1, [17] = -1 })
    assert.equal(math.huge, sum)
  end)
end)
