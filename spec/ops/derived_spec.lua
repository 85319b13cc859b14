local gpu = require "gpu"
local support = require "spec.support"

local fails, same, tensor = support.fails, support.same, gpu.tensor
local INF, NAN = math.huge, 0 / 0

support.each_device("reductions over a list of dimensions", function()
  it("agree with those over the same elements in one row", function()
    gpu.manualSeed(1)
    local orders = { { 1, 2, 3, 4 }, { 2, 4, 1, 3 }, { 1, 4, 3, 2 }, { 3, 4, 2, 1 } }
    for _, dtype in ipairs { "float64", "float16", "int32" } do
      local names = dtype == "int32" and "sum min max all any" or "sum mean min max var std"
      local x = gpu.randn(2, 3, 4, 5):mul(2):to(dtype)
      for _, view in ipairs { x, x:transpose(2, 4), x[1]:expandAs(x), x:narrow(3, 1, 1) } do
        for name in names:gmatch "%w+" do
          for _, order in ipairs(orders) do
            local actual, extra = view[name](view, { order[3], order[4] - 5 })
            local expected = gpu[name](view:permute(support.unpack(order)):flatten(3), 3)
            same(
              expected:flatten(),
              actual:flatten(),
              support.epsilon[dtype] and 4 * support.epsilon[dtype],
              name
            )
            assert.same(
              { 4, 1, 1 },
              { actual:dim(), actual:size(order[3]), actual:size(order[4]), extra }
            )
          end
        end
      end
    end
  end)

  it("take empty tensors, and explain bad lists", function()
    same({ { { 0 }, { 0 } } }, gpu.empty(0, 2, 3):sum { 1, 3 })
    same({ { { 1 }, { 1 } } }, gpu.empty(3, 2, 0):prod { 1, 3 })
    fails(function() gpu.ones(2, 2):sum { 1, -2 } end, "dimension 1 is given twice")
    fails(function() gpu.ones(2, 2):sum { 3 } end, "out of range")
    fails(function() gpu.ones(2, 2):sum {} end, "empty")
  end)
end)

support.each_device("derived functions", function(device)
  local function matrix() return tensor { { 1, 6, 3 }, { 4, 2, 6 } } end

  it("argmin and argmax find the first extreme", function()
    local x = matrix()
    same(
      { 2, 1, 3, { { 2 }, { 3 } }, { { 1, 2, 1 } } },
      { x:argmax(), x:argmin(), x:t():argmax(), x:argmax(2), x:argmin(1) }
    )
    assert.equal("int64", x:argmax(1):dtype())
    fails(function() gpu.empty(0):argmax() end, "no elements")
  end)

  it("logSumExp stays in range", function()
    local x = tensor { { 1000, 1000 }, { -INF, -INF }, { INF, 0 }, { NAN, 0 } }:double()
    same({ { 1000 + math.log(2) }, { -INF }, { INF }, { NAN } }, x:logSumExp(2), 1e-15)
    same({ 1000 + math.log(2), -INF }, { x[1]:logSumExp(), gpu.empty(0):logSumExp() }, 1e-15)
    same({ { math.log(1e5) } }, gpu.zeros(1000, 100):half():logSumExp { 1, 2 }, 1e-3)
    same(1, gpu.tensor({ 0, -40 }):logSumExp() / math.exp(-40), 1e-6)
    for _, dtype in ipairs(support.floats) do
      for _, length in ipairs { 9, 700, 70000 } do
        local lines = gpu.zeros(5, length, { dtype = dtype })
        lines[2], lines[{ { 3, 4 }, { 2, 3 } }], lines[{ { 4, 5 }, -1 }] = -INF, INF, NAN
        local expected = { math.log(length), -INF, INF, NAN, NAN }
        for _, found in ipairs { lines:logSumExp(2), lines:t():clone():logSumExp(1) } do
          same(expected, found:view(-1), 2 * support.epsilon[dtype])
        end
      end
    end
    fails(function() x:long():logSumExp() end, "tensor:logSumExp", "floating")
  end)

  it("full, zerosLike and onesLike make tensors of one value", function()
    same({ { { 7, 7 } }, { 7 } }, { gpu.full(7, 1, 2), gpu.full(7, { 1 }, { dtype = "int32" }) })
    local zeros, ones = gpu.zerosLike(matrix():t():half()), matrix():onesLike { dtype = "int64" }
    same({ gpu.zeros(3, 2), gpu.ones(2, 3) }, { zeros, ones })
    assert.same(
      { "float16", "int64", device, 0 },
      { zeros:dtype(), ones:dtype(), ones:device(), zeros.new():zerosLike():dim() }
    )
    fails(function() gpu.full({ 2, 3 }, 7) end, "the value comes first")
    fails(function() gpu.zerosLike(zeros, "half") end, "(tensor [, options])")
  end)

  it("flatten views where it can, flip copies, and expand keeps a size of -1", function()
    local x = gpu.range(1, 24):view(2, 3, 4)
    assert.same(
      { { 24 }, { 2, 12 }, { 6, 4 }, { 5, 2, 3, 4 } },
      { #x:flatten(), #x:flatten(2), #x:flatten(1, -2), #x:expand(5, -1, 3, -1) }
    )
    assert.equal(x:storageId(), x:narrow(3, 1, 2):flatten(1, 2):storageId())
    same({ 1, 4, 6, 2, 3, 6 }, matrix():t():flatten())
    same(
      { { { 3, 6, 1 }, { 6, 2, 4 } }, { { 6, 2, 4 }, { 3, 6, 1 } } },
      { matrix():flip(-1), matrix():flip { 1, 2 } }
    )
    assert.same({ 0, 2 }, #gpu.empty(0, 2):flip(1))
    fails(function() x:flatten(3, 1) end, "backwards")
    fails(function() x:expand(-1, 2, 3, 4) end, "-1")
  end)

  it("pad adds a value, a reflection or the edge", function()
    local x = tensor { 1, 2, 3 }
    same(
      { { 9, 9, 9, 9 }, { 1, 6, 3, 9 }, { 4, 2, 6, 9 } },
      matrix():pad({ { 1, 0 }, [-1] = { 0, 1 } }, 9)
    )
    same({ 3, 2, 1, 2, 3, 2 }, x:pad({ { 2, 1 } }, "reflect"))
    same({ 1, 1, 1, 1, 1, 2, 3, 3 }, x:pad({ { 4, 1 } }, "replicate"))
    same({ 0, 0 }, gpu.empty(0):pad { { 1, 1 } })
    fails(function() x:pad({ { 3, 0 } }, "reflect") end, "too short to reflect 3")
    fails(function() x:pad({ { 1, 0 } }, "wrap") end, '"wrap"')
    fails(function() x:pad { 1, 1 } end, "{ before, after }")
    fails(function() x:pad { { -1, 1 } } end, "at least 0")
  end)

  it("flip and pad pick what indices would, in any layout", function()
    local random = support.random(1)
    local function positions(first, last, step)
      return gpu.range(first, last, step, { dtype = "int64" })
    end
    for trial = 1, 30 do
      local sizes = trial <= 3 and { 3, 130, 257 } or { random(1, 4), random(2, 9), random(1, 40) }
      local x = gpu.empty(sizes, { dtype = support.dtypes[trial % 7 + 1] }):random(0, 100)
      x = x:transpose(random(1, 3), random(1, 3))
      local d, e = random(1, 2), 3
      local reversed = x:index(d, positions(x:size(d), 1, -1))
      same(reversed, x:flip(d))
      same(reversed:index(e, positions(x:size(e), 1, -1)), x:flip { d, e })
      local margins, reflected, replicated = {}, x, x
      for i, size in ipairs(x:size()) do
        local before = random(0, math.min(size - 1, 3))
        margins[i] = { before, random() < 0.5 and before or random(0, math.min(size - 1, 3)) }
        local from = positions(-before, size - 1 + margins[i][2], 1)
        replicated = replicated:index(i, gpu.clamp(from, 0, size - 1) + 1)
        reflected = reflected:index(i, size - from:abs():csub(size - 1):abs())
      end
      assert.is_true(reflected:equal(x:pad(margins, "reflect")))
      assert.is_true(replicated:equal(x:pad(margins, "replicate")))
    end
  end)

  it("pad fills only the margins of a large tensor", function()
    local padded = gpu.ones(1500, 1501, { dtype = "uint8" }):pad({ { 2, 2 }, { 1, 3 } }, 3)
    same(1500 * 1501, padded:sub(3, 1502, 2, 1502):sum())
    same(3 * 1504 * 1505 - 2 * 1500 * 1501, padded:sum())
  end)

  it("isnan, isinf and isfinite give masks", function()
    for _, dtype in ipairs(support.floats) do
      local x = tensor { 1, NAN, INF, -INF }:to(dtype)
      same(
        { { 0, 1, 0, 0 }, { 0, 0, 1, 1 }, { 1, 0, 0, 0 } },
        { x:isnan(), x:isinf(), gpu.isfinite(x) }
      )
    end
    same({ { 0 }, { 1 } }, { gpu.ones(1):int():isinf(), gpu.ones(1):byte():isfinite() })
  end)

  it("clamp takes nil for a bound", function()
    for _, dtype in ipairs { "float32", "int64" } do
      local x = tensor { 1, 5 }:to(dtype)
      same(
        { { 2, 5 }, { 2, 5 }, { 1, 2 } },
        { gpu.clamp(x, 2), gpu.clamp(x, 2, nil), gpu.clamp(x, nil, 2) }
      )
      same({ { 2, 5 }, { 1, 2 } }, { x.new():clamp(x, 2, nil), x.new():clamp(x, nil, 2) })
      same(
        { { 2 }, { 1 } },
        { x.new():clamp(x:sub(1, 1), 2, nil), x.new():clamp(x:sub(1, 1), nil, 2) }
      )
      fails(function() x:clamp(nil, nil) end, "expected")
      fails(function() x.new():clamp(x, 2) end, "expected")
    end
  end)

  it("clamp and uniform refuse reversed bounds, and change nothing", function()
    for _, dtype in ipairs(support.dtypes) do
      local x, low, high = matrix():to(dtype), tensor { 3 }:to(dtype), tensor { 1 }:to(dtype)
      fails(function() x:clamp(3, 1) end, "at least the lower, 3, not 1")
      for _, view in ipairs { x, x:select(2, 2) } do
        for _, bounds in ipairs { { low, high }, { 3, high }, { low, 1 } } do
          fails(function()
            view:clamp(bounds[1], bounds[2])
            gpu.synchronize()
          end, "lower bound is above")
        end
      end
      same(matrix(), x)
      same(gpu.full(3, 2, 3), x:clamp(low, 3))
    end
    fails(function() gpu.clamp(2, 3, 1) end, "at least the lower, 3, not 1")
    fails(function() matrix():uniform(3, 1) end, "at least the lower, 3, not 1")
    fails(function() gpu.uniform(3, 1) end, "at least the lower, 3, not 1")
  end)

  it("unique counts each value", function()
    same(
      { { -1, 0, 3, NAN }, { 1, 2, 2, 2 } },
      { tensor { { 3, NAN, 0, -1, 3, NAN, -0.0 } }:unique() }
    )
    same({ { 4 }, { 1 } }, { tensor { 4 }:byte():unique() })
    same({ {}, {} }, { gpu.empty(0):unique() })
  end)

  it("unique finds the runs of a sort, however long they are", function()
    gpu.manualSeed(1)
    for _, dtype in ipairs(support.dtypes) do
      local x = gpu.randn(71, 73):pow(9):to(dtype):t()
      x[{ { 1, 40 } }] = 1
      local values, counts = {}, {}
      for _, value in ipairs(x:flatten():sort():totable()) do
        if value ~= values[#values] then values[#values + 1] = value end
        counts[#values] = (counts[#values] or 0) + 1
      end
      same({ values, counts }, { x:unique() }, 0, dtype)
    end
  end)

  -- Sums over every combination of the labels' positions.
  local function by_definition(inputs, output, sizes, operands)
    local labels, at, result_sizes = {}, {}, { 1 }
    for label in pairs(sizes) do
      if table.concat(inputs):find(label) then labels[#labels + 1] = label end
    end
    for d = 1, #output do
      result_sizes[d] = sizes[output:sub(d, d)]
    end
    local result = gpu.zeros(result_sizes, { dtype = "float64", device = "cpu" })
    local function position(text)
      local list = { 1 }
      for d = 1, #text do
        list[d] = at[text:sub(d, d)]
      end
      return list
    end
    local function visit(depth)
      for i = 1, labels[depth] and sizes[labels[depth]] or 0 do
        at[labels[depth]] = i
        visit(depth + 1)
      end
      if labels[depth] then return end
      local product = 1
      for i, operand in ipairs(operands) do
        product = product * operand[position(inputs[i])]
      end
      result[position(output)] = result[position(output)] + product
    end
    visit(1)
    return output == "" and result[1] or result
  end

  it("einsum agrees with its definition", function()
    local random, sizes = support.random(1), { a = 2, b = 3, c = 1, d = 2, e = 4 }
    for trial = 1, 160 do
      local inputs, operands, on_host, output = {}, {}, {}, ""
      for i = 1, random(1, trial % 8 == 0 and 7 or 3) do
        local shape = {}
        inputs[i] = ""
        for d = 1, random(1, 3) do
          local label = string.char(96 + random(1, 5))
          inputs[i], shape[d] = inputs[i] .. label, sizes[label]
          if random() < 0.5 and not output:find(label) then
            output = random() < 0.5 and output .. label or label .. output
          end
        end
        operands[i] = gpu.randn(shape, { dtype = "float64" })
        on_host[i] = operands[i]:cpu()
      end
      local equation = table.concat(inputs, ",") .. "->" .. output
      same(
        by_definition(inputs, output, sizes, on_host),
        gpu.einsum(equation, support.unpack(operands)),
        1e-12,
        equation
      )
    end
  end)

  it("einsum takes the order with the least work", function()
    local order = require "gpu.ops.einsum.order"
    -- The cheapest pair, the middle one, leads to 5,304 multiplications, and the first to 3,400.
    local step, work = order({ "ab", "bc", "cd" }, "ad", { a = 100, b = 4, c = 2, d = 13 })
    assert.same(
      { 1, 2, 100 * 4 * 2 + 100 * 2 + 100 * 2 * 13 + 100 * 13 },
      { step.first, step.second, work }
    )
    -- From left to right, this would make a tensor of 10^20 elements.
    local v = gpu.ones(1e5)
    same(gpu.full(1e15, 1e5), gpu.einsum("a,b,c,d,b,c,d->a", v, v, v, v, v, v, v), 1e-6)
  end)

  it("einsum expands a size of 1, and takes empty operands", function()
    local x = matrix()
    same({ { 10 }, { 12 } }, gpu.einsum("ij,jk->ik", x, gpu.ones(1, 1)))
    same(gpu.zeros(2, 3), gpu.einsum("ij,jk->ik", gpu.ones(2, 0), gpu.ones(0, 3)))
    same({ 0, 2 }, gpu.einsum("ij,kj->ik", gpu.ones(0, 3), x):size())
  end)

  it("einsum gives a total of 16-bit operands in a wider range, as dot does", function()
    local x = gpu.tensor({ 300, 400 }):half()
    assert.equal(250000, gpu.einsum("i,i", x, x))
  end)

  it("einsum takes NumPy's short forms, and explains bad equations", function()
    local x, batch = matrix(), gpu.range(1, 12):view(2, 1, 3, 2)
    same({ x:t(), x * x:t(), x * batch }, {
      gpu.einsum("ji", x),
      gpu.einsum("ij, kj", x, x),
      gpu.einsum("...ij,...jk", x:view(1, 2, 3), batch),
    })
    assert.are_not.equal(x:storageId(), gpu.einsum("ij", x):storageId())
    fails(function() gpu.einsum("ij,jk", x, x) end, "dimension 1 of operand 2 has a size of 2", "3")
    fails(function() gpu.einsum("ijk", x) end, "2x3", '"ijk"')
    fails(function() gpu.einsum("ij,jk", x) end, "2 operands, but 1")
    fails(function() gpu.einsum("ij->k", x) end, "each label of the result")
    fails(function() gpu.einsum("i%", x) end, "must be letters")
  end)
end)
