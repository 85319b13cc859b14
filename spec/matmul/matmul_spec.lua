local gpu = require "gpu"
local reference = require "spec.support.reference"
local support = require "spec.support"
local fails, same = support.fails, support.same

-- Small whole numbers, so that every dtype gives the exact product. One in five is expanded.
local function operand(random, rows, columns, dtype)
  if random(1, 5) > 1 or rows * columns == 0 then
    return (reference.sample(random, { rows, columns }, dtype, -2, 2))
  end
  local sizes = random(1, 2) == 1 and { 1, columns } or { rows, 1 }
  return reference.sample(random, sizes, dtype, -2, 2):expand(rows, columns)
end

support.each_device("the matrix product", function(device)
  it("agrees with plain Lua for any dtype, layout, alpha and beta", function()
    for seed = 1, 240 do
      local random, dtype = support.random(seed), support.floats[seed % 4 + 1]
      local m, n, k = random(0, 20), random(0, 20), random(0, 24)
      local a, b = operand(random, m, k, dtype), operand(random, k, n, dtype)
      local product = reference.multiply(a:totable(), b:totable(), n)
      same(product, a * b, 0, "seed " .. seed)

      local alpha, beta = random(-2, 2), random(-1, 2)
      local out, before = reference.sample(random, { m, n }, dtype, -3, 3)
      if beta == 0 then out:fill(0 / 0) end
      assert.equal(out, gpu.matmul(a, b, { out = out, alpha = alpha, beta = beta }))
      same(
        reference.build(
          { m, n },
          function(p) return alpha * reference.at(product, p) + beta * reference.at(before, p) end
        ),
        out,
        0,
        "seed " .. seed
      )
    end
  end)

  it("multiplies batches, repeating an operand that has fewer", function()
    for seed = 1, 60 do
      local random, dtype = support.random(seed), support.floats[seed % 4 + 1]
      local m, n, k = random(1, 9), random(1, 9), random(1, 9)
      local a = reference.sample(random, { 2, ({ 1, 3 })[random(1, 2)], m, k }, dtype, -2, 2)
      local b = reference.sample(
        random,
        ({ { k, n }, { 3, k, n }, { 2, 3, k, n } })[random(1, 3)],
        dtype,
        -2,
        2
      )
      if seed % 3 == 0 then
        a, b = a:contiguous(), b:contiguous()
      end
      local product = a * b
      local across = product:size(2)
      for i = 1, 2 do
        for j = 1, across do
          local left, right = a:expand(2, across, m, k)[i][j], b:expand(2, across, k, n)[i][j]
          same(
            reference.multiply(left:totable(), right:totable(), n),
            product[i][j],
            0,
            "seed " .. seed
          )
        end
      end
    end
  end)

  it("takes vectors on either side", function()
    local matrix, vector = gpu.tensor { { 1, 2 }, { 3, 4 }, { 5, 6 } }, gpu.tensor { 1, -1 }
    same({ -1, -1, -1 }, matrix * vector)
    same({ -1, -1, -1 }, vector * matrix:t())
    same({ 2 }, gpu.matmul(vector, vector))
    same({ 4, 10, 16 }, gpu.mv(matrix, matrix:select(2, 1):narrow(1, 1, 2)) - gpu.range(3, 7, 2))
    same({ { -1, -1, -1 }, { -1, -1, -1 } }, matrix:expand(2, 3, 2) * vector)
    same({ { 1, -1 }, { 3, -3 }, { 5, -5 } }, gpu.ger(matrix:select(2, 1), vector))
  end)

  it("has Torch7's forms", function()
    local a, ones = gpu.range(1, 8):view(2, 2, 2), gpu.ones(2, 2)
    local squares = { { { 7, 10 }, { 15, 22 } }, { { 67, 78 }, { 91, 106 } } }
    same(squares, gpu.bmm(a, a))
    same(squares[1], a.new():mm(a[1], a[1]))
    same({ { 15, 21 }, { 31, 45 } }, gpu.baddbmm(ones:expand(2, 2, 2), 2, a, a)[1])
    same({ { 77, 91 }, { 109, 131 } }, gpu.addbmm(3, ones, a, a))
    same({ { 8, 12 }, { 16, 24 } }, gpu.addmm(gpu.tensor { 1, 2 }, a[1], a[1]))
    same({ { 9, 12 }, { 17, 24 } }, a.new():addmm(2, ones, 1, a[1], a[1]))
    same({ { 15, 21 }, { 31, 45 } }, a.new():addmm(ones, 2, a[1], a[1]))
    same(squares[1], a.new():addmm(0, 1, a[1], a[1]))
    same(gpu.ones(2, 2), ones)
  end)

  it("resizes a result that it only writes, and never one that it adds to", function()
    local a, expected = gpu.ones(2, 3), { { 3, 3 }, { 3, 3 } }
    for _, sizes in ipairs { { 0 }, { 5 }, { 3, 3 }, { 2, 2, 2 } } do
      same(expected, gpu.matmul(a, a:t(), { out = gpu.zeros(sizes) }))
    end
    same(expected, gpu.zeros(0):addmm(0, 1, a, a:t()))
    local rows = gpu.zeros(2, 2)
    fails(function() rows[1]:addmm(a, a:t()) end, "product is 2x2", "added to 2")
    fails(function() gpu.matmul(a, a:t(), { out = rows:sub(1, 1), beta = 1 }) end, "added to 1x2")
    same({ { 0, 0 }, { 0, 0 } }, rows)
  end)

  it("is right when the result is, or overlaps, an operand", function()
    for _, dtype in ipairs(support.floats) do
      local random = support.random(3)
      local a, values = reference.sample(random, { 40, 40 }, dtype, -1, 1)
      local square = reference.multiply(values, values, 40)
      same(square, a:clone():mm(a, a))
      local copy = a:clone()
      same(square, copy:mm(copy, copy))
      same(
        gpu.tensor(square, { dtype = dtype }):add(a:t()),
        gpu.addmm(copy:copy(a), copy:t(), a, a)
      )
      local wide = a:narrow(1, 1, 2):clone()
      same(reference.multiply(wide:t():totable(), wide:totable(), 40), wide:mm(wide:t(), wide))
    end
  end)

  it(
    "multiplies overlapping windows",
    function() same({ 6, 9, 12 }, gpu.range(1, 5):unfold(1, 3, 1) * gpu.ones(3)) end
  )

  it("sums 16-bit products in float32", function()
    for _, dtype in ipairs { "float16", "bfloat16" } do
      same(
        { { 8192 } },
        gpu.ones(1, 8192, { dtype = dtype }) * gpu.ones(8192, 1, { dtype = dtype })
      )
      local a = gpu.empty(1030, 1100, { dtype = dtype }):random(-1, 1)
      assert.is_true((a:float() * a:float():t()):to(dtype):bytes() == (a * a:t()):bytes())
    end
  end)

  it("gives 16-bit operands a float32 result on request", function()
    local shapes = { { 5, 7, 300 }, { 64, 72, 1104 }, { 3, 520, 1032 }, { 20, 24, 9001 } }
    if device.kind == "cuda" then
      shapes[5], shapes[6] = { 1501, 1403, 1203 }, { 1024, 1536, 2048 }
    end
    for _, dtype in ipairs { "float16", "bfloat16" } do
      for _, shape in ipairs(shapes) do
        local a = gpu.empty(shape[1], shape[3], { dtype = dtype }):random(0, 31)
        local b = gpu.empty(shape[2], shape[3], { dtype = dtype }):random(0, 31):t()
        local exact, c = (a:double() * b:double()):float(), gpu.matmul(a, b, { dtype = "float32" })
        assert.equal("float32", c:dtype())
        assert.equal(0, gpu.ne(exact, c):max())
        gpu.matmul(a, b, { dtype = "float32", out = c, alpha = -1, beta = 2 })
        assert.equal(0, gpu.ne(exact, c):max())
      end
      local ones = gpu.ones(3, 2, 4, { dtype = dtype })
      same(gpu.full(4, { 3, 2, 2 }), gpu.matmul(ones, ones:transpose(2, 3), { dtype = "float32" }))
    end
  end)

  it("differentiates a widened product", function()
    for _, dtype in ipairs { "float16", "bfloat16" } do
      local a = gpu.tensor({ { 1, 2 }, { 3, 4 } }, { dtype = dtype })
      local factors = { a = a, b = a * 1024 }
      -- In float16, the product's gradient alone would be zero.
      local grads = gpu.grad(
        function(p) return gpu.matmul(p.a, p.b, { dtype = "float32" }):sum() * 2 ^ -30 end
      )(factors)
      assert.equal(dtype, grads.a:dtype())
      same({ { 3, 7 }, { 3, 7 } }, grads.a:float() * 2 ^ 20)
    end
  end)

  it("takes alpha and beta from tensors, at each replay", function()
    for _, dtype in ipairs(support.floats) do
      local a, bias = gpu.tensor({ { 1, 2 }, { 3, 4 } }):to(dtype), gpu.tensor({ 1, -1 }):to(dtype)
      local alpha, beta, out = gpu.tensor { 2 }, gpu.tensor { 0 }, a:clone():fill(0 / 0)
      local replay = gpu.capture(
        function() gpu.matmul(a, a, { out = out, alpha = alpha, beta = beta }) end
      )
      replay()
      same({ { 14, 20 }, { 30, 44 } }, out)
      alpha:fill(-1)
      beta:fill(3)
      replay()
      same({ { 35, 50 }, { 75, 110 } }, out)
      same({ { -4, -13 }, { -12, -25 } }, gpu.addmm(beta, bias, alpha, a, a))
      same({ { 5, 4 }, { 7, 14 } }, out:addr(beta, a, 2, bias, bias))
      assert.equal(dtype, gpu.matmul(bias, bias, { alpha = alpha:double() }):dtype())
      fails(function() gpu.matmul(a, a, { alpha = bias }) end, "'alpha'", "one element")
      fails(function() gpu.matmul(a, a, { out = bias, beta = beta }) end, "cannot be added to 2")
    end
    local large = gpu.full(256, { 1, 4 }):half()
    same({ { 256 } }, gpu.matmul(large, large:t(), { alpha = gpu.tensor { 2 ^ -10 } }))
  end)

  it("differentiates by alpha and beta, also at 0", function()
    local a = gpu.tensor { { 1, 2 }, { 3, 4 } }
    local grads = gpu.grad(function(p) return gpu.addmm(p.beta, a, p.alpha, a, p.b):sum() end) {
      alpha = gpu.tensor { 0 },
      beta = gpu.tensor { 0 },
      b = a:clone(),
    }
    same({ 54 }, grads.alpha)
    same({ 10 }, grads.beta)
    same(gpu.zeros(2, 2), grads.b)
  end)

  it("refuses any other change of dtype", function()
    local a = gpu.ones(2, 2)
    same(a * a, gpu.matmul(a, a, { dtype = "float32" }))
    fails(function() gpu.matmul(a, a, { dtype = "float64" }) end, "is float64", "are float32")
    a = a:half()
    fails(function() gpu.matmul(a, a, { dtype = "bfloat16" }) end, "is bfloat16", "are float16")
    for beta = 0, 1 do
      local options = { dtype = "float32", out = a:clone(), beta = beta }
      fails(function() gpu.matmul(a, a, options) end, "float32", "float16")
    end
  end)

  it("names its kernel", function()
    local name = gpu.matmulKernel(gpu.ones(64, 64), gpu.ones(64, 64))
    assert.equal(device.kind == "cpu", name == "openblas")
    assert.equal("none", gpu.matmulKernel(gpu.ones(2, 0), gpu.ones(0, 2)))
  end)

  it("refuses bad operands and changes nothing", function()
    local a, out = gpu.ones(2, 3), gpu.zeros(1)
    fails(function() return a * a end, "tensor *", "2x3 by 2x3", "3 and 2 differ")
    fails(function() out:mm(a, a:t():double()) end, "float32", "float64")
    fails(function() return a:int() * a:t():int() end, "floating dtype", "int32")
    fails(function() return a * gpu.zeros() end, "no dimensions")
    fails(function() return gpu.ones(2, 1, 1) * gpu.ones(3, 1, 1) end, "batch sizes 2 and 3")
    fails(function() out:mm(a, a[1]) end, "2 and 2 dimensions", "2x3 and 3")
    fails(function() gpu.ones(3, 3):addmm(a, a:t()) end, "product is 2x2", "3x3")
    fails(function() gpu.matmul(a, a:t(), { beta = 1 }) end, "'beta'", "'out'")
    fails(function() gpu.matmul(a, a:t(), { out = 1 }) end, "'out' must be a tensor")
    fails(function() gpu.matmul(a, a:t(), { precision = "half" }) end, '"half"', '"tf32"')
    fails(function() gpu.matmul(a, a:t(), { out = out:expand(2, 2) }) end, "share memory")
    if device.kind == "cuda" then fails(function() return a * a:t():cpu() end, "GPU", "the CPU") end
    same({ 0 }, out)
  end)
end)
