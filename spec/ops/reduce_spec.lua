local gpu = require "gpu"
local lines = require "spec.support.lines"
local model = require "spec.support.reductions"
local support = require "spec.support"
local fails, same = support.fails, support.same

local NAN, INF = 0 / 0, math.huge

local function tensor(values, dtype) return gpu.tensor(values, { dtype = dtype }) end

-- Elements whose products stay exact, and within every dtype's range.
local function sample(random, sizes, dtype, name)
  local lowest = dtype == "uint8" and 0 or -9
  local elements = lines.array(lines.count(sizes), function(i)
    if name ~= "prod" then return random(lowest, 9) end
    return i % 97 == 1 and 2 or lowest < 0 and random(0, 1) * 2 - 1 or 1
  end)
  return lines.tensor(random, elements, sizes, dtype), elements
end

support.each_device("reductions", function()
  local function matches_model(dtype, name, argument)
    local title = ("%s(%s) of %s"):format(name, argument == nil and "" or tostring(argument), dtype)
    it(title .. " matches plain Lua, whole and along a dimension", function()
      local random = support.random(#title)
      for _ = 1, 12 do
        local sizes = lines.sizes(random, 4, 6)
        if #sizes < 3 and random(1, 2) == 1 then sizes[random(1, #sizes)] = random(200, 600) end
        local x, elements = sample(random, sizes, dtype, name)
        local dimension, extreme = random(1, #sizes), name == "min" or name == "max"
        if #elements > 0 or not extreme then
          local whole = x[name](x, argument)
          if type(whole) == "boolean" then whole = whole and 1 or 0 end
          same(model[name](elements, argument), whole, 1e-13)
        end
        if sizes[dimension] > 0 or not extreme then
          local first, second = dimension, argument
          if name == "norm" then
            first, second = argument, dimension
          end
          local values, indices = x[name](x, first, second)
          local expected, positions = model.along(name, elements, sizes, dimension, argument)
          assert.same(lines.with_size(sizes, dimension, 1), values:size())
          local epsilon = support.epsilon[dtype]
          same(
            tensor(expected, values:dtype()),
            lines.flat(values),
            epsilon and math.max(epsilon, 1e-13)
          )
          if extreme then same(positions, lines.flat(indices)) end
        end
      end
    end)
  end

  for _, dtype in ipairs(support.dtypes) do
    for _, name in ipairs { "sum", "prod", "min", "max", "all", "any" } do
      matches_model(dtype, name)
    end

    it("dot, equal and trace of " .. dtype .. " match plain Lua", function()
      local random = support.random(3)
      for _ = 1, 20 do
        local sizes = { random(0, 30), random(0, 30) }
        local x, xs = sample(random, sizes, dtype)
        local y, ys = sample(random, { sizes[2], sizes[1] }, dtype)
        same(model.sum(lines.array(#xs, function(i) return xs[i] * ys[i] end)), x:dot(y))
        local diagonal = lines.array(
          math.min(sizes[1], sizes[2]),
          function(i) return xs[(i - 1) * sizes[2] + i] end
        )
        same(model.sum(diagonal), x:trace())
        assert.is_true(x:equal(lines.tensor(random, xs, sizes, dtype)))
        if #xs > 0 then
          xs[random(1, #xs)] = 10
          assert.is_false(x:equal(lines.tensor(random, xs, sizes, dtype)))
        end
      end
    end)
  end

  for _, dtype in ipairs(support.floats) do
    matches_model(dtype, "mean")
    for _, biased in ipairs { false, true } do
      matches_model(dtype, "var", biased)
      matches_model(dtype, "std", biased)
    end
    for _, p in ipairs { 0, 1, 2, 3, 0.75, -1, INF, -INF } do
      matches_model(dtype, "norm", p)
    end

    it("dist of " .. dtype .. " is the norm of the difference", function()
      local random = support.random(4)
      for _, p in ipairs { 0, 1, 2, 3, 0.5, INF } do
        local x, xs = sample(random, { 17, 23 }, dtype)
        local y, ys = sample(random, { 17 * 23 }, dtype)
        local differences = lines.array(#xs, function(i) return xs[i] - ys[i] end)
        same(model.norm(differences, p), x:dist(y, p), 1e-13)
      end
    end)

    it("renorm of " .. dtype .. " shrinks only the slices that are too long", function()
      local random = support.random(5)
      for dimension = 1, 3 do
        local x = sample(random, { 4, 5, 6 }, dtype)
        x:select(dimension, 2):div(64)
        local result = gpu.renorm(x, dimension, dimension, 5)
        same(x:select(dimension, 2), result:select(dimension, 2))
        for _, i in ipairs { 1, 3, 4 } do
          local slice = x:select(dimension, i):to "float64"
          local factor = 5 / (model.norm(lines.flat(slice), dimension) + 1e-7)
          same(slice * factor, result:select(dimension, i), 2 * support.epsilon[dtype])
        end
      end
    end)

    it("min and max of " .. dtype .. " find the first NaN, or the first of equals", function()
      local x = gpu.zeros(4, 3000, { dtype = dtype })
      x[{ 1, { 700, 2900 } }], x[{ 1, 5 }] = NAN, INF
      x[{ 2, { 300, 2000 } }], x[{ 2, { 2500, 2600 } }] = 1, -1
      x[3], x[4] = -INF, INF
      for dimension, lined in ipairs { x:t():contiguous(), x } do
        local values, indices = lined:max(dimension)
        same({ { NAN, 1, -INF, INF }, { 700, 300, 1, 1 } }, { values:view(4), indices:view(4) })
        values, indices = lined:min(dimension)
        same({ { NAN, -1, -INF, INF }, { 700, 2500, 1, 1 } }, { values:view(4), indices:view(4) })
      end
      same({ NAN, NAN }, { x:min(), x:max() })
    end)

    it("NaN and infinity in " .. dtype .. " reach the result", function()
      local x = gpu.ones(1000, { dtype = dtype })
      local function results()
        return { x:sum(), x:prod(), x:var(), x:norm(), x:norm(1), x:norm(3), x:norm(INF) }
      end
      x[400], x[900] = INF, INF
      same({ INF, INF, NAN, INF, INF, INF, INF }, results())
      assert.is_true(x:equal(x))
      x[600] = NAN
      same({ NAN, NAN, NAN, NAN, NAN, NAN, NAN }, results())
      assert.is_false(x:equal(x))
    end)
  end

  it("sums do not pass through a narrow dtype", function()
    for _, dtype in ipairs { "float16", "bfloat16", "uint8" } do
      local x = gpu.empty(100001, { dtype = dtype }):fill(255)
      same({ 255 * 100001, 255 * 255 * 100001 }, { x:sum(), x * x })
    end
    same({ 60000 }, gpu.empty(5000, { dtype = "float16" }):fill(60000):mean(1))
    same(1, tensor({ 1e8, 1, -1e8 }):sum())
  end)

  it("sums over several dimensions are rounded once, whichever goes first", function()
    for _, dtype in ipairs { "float32", "bfloat16" } do
      for _, d in ipairs { 1, 3 } do
        local x = gpu.zeros(100, 4, 10, { dtype = dtype })
        x:select(d, 1):fill(3e38)
        x:select(d, 2):fill(-3e38)
        assert.same({ 0, 0, 0, 0 }, x:sum({ 1, 3 }):view(-1):totable())
        x:sign():mul(2 ^ 24)
        x[1][1][1], x[2][1][2] = 1, 0 -- in place of 2^24 and -2^24
        assert.equal(1, x:sum({ 1, 3 })[1][1][1])
        assert.equal(dtype, x:mean({ 1, 3 }):dtype())
      end
    end
  end)

  it("integer totals are int64, and do not wrap", function()
    local sums = tensor({ { 200, 200 }, { 255, 255 } }, "uint8"):sum(2)
    assert.equal("int64", sums:dtype())
    same({ { 400 }, { 510 } }, sums)
    same({ 2 ^ 32 - 2 }, tensor({ 2 ^ 31 - 1, 2 ^ 31 - 1 }, "int32"):sum(1))
    same({ 40000 }, tensor({ 200, 200 }, "uint8"):prod(1))
    same({ 3 }, tensor({}, "int32"):sum(tensor({ 1, 2 }, "int32"), 1))
    fails(function() tensor({}, "uint8"):sum(tensor({ 1 }, "uint8"), 1) end, "must be int64")
  end)

  it("int64 keeps all its bits", function()
    local x = tensor({ 2 ^ 60, 2 ^ 60, 2 ^ 60 }, "int64"):add(tensor({ 1, 2, 0 }, "int64"))
    local largest, index = x:max(1)
    same({ { 2 }, { 2 }, { 3 } }, { largest:csub(2 ^ 60), index, x:sum(1):csub(3 * 2 ^ 60) })
    assert.is_false(x:equal(x:clone():fill(2 ^ 60)))
  end)

  it("a variance is not lost beside a large mean or a first outlier", function()
    local n = 300000
    local steps = gpu.range(1, n, { dtype = "float64" }):fmod(3)
    same(2 / 3, (steps + 1e15):var(true), 1e-12)
    same(2 / 3, (steps + 1e7):float():var(true), 1e-12)
    same({ { 2 / 3, 2 / 3 } }, (steps + 1e15):view(-1, 2):var(1, true), 1e-12)
    same(0, steps:fill(0.1):var())
    steps:zero()[1] = 1e9 + 0.1
    same((1e9 + 0.1) ^ 2 / n, steps:var(), 1e-12)
  end)

  it("a norm neither overflows nor vanishes on the way", function()
    for dtype, scales in pairs {
      float64 = { 2 ^ 1000, 2 ^ -1060 },
      float32 = { 2 ^ 120, 2 ^ -140 },
      float16 = { 2 ^ 10, 2 ^ -24 },
    } do
      for _, scale in ipairs(scales) do
        local x = gpu.zeros(1000, { dtype = dtype })
        x[1], x[999] = 3 * scale, -4 * scale
        same({ 5, 5, 10 }, { x:norm() / scale, x:norm(2, 1)[1] / scale, x:dist(-x) / scale })
        same(4, x:norm(5000) / scale, 1e-12)
      end
    end
  end)

  it("a product survives parts that overflow", function()
    local x = gpu.empty(2, 40000, { dtype = "float64" })
    x[1], x[2] = 2 ^ 300, 2 ^ -300
    same({ 1, 1, INF, 0 }, { x:prod(), x:t():contiguous():prod(), x[1]:prod(), x[2]:prod() })
    same(0, gpu.range(0, 5000):prod())
  end)

  it("take Torch7's result-first forms", function()
    local x, result, indices = tensor { { 1, 5 }, { 4, 1 } }, gpu.empty(7), tensor({}, "int64")
    assert.equal(result, gpu.sum(result, x, 1))
    same({ { 5, 6 } }, result)
    same({ { 3 }, { 2.5 } }, result:mean(x, -1))
    same({ { 2.25, 4 } }, result:var(x, 1, true))
    same({ { 6 }, { 5 } }, result:norm(x, 1, 2))
    assert.same({ result, indices }, { gpu.max(result, indices, x, 1) })
    same({ { { 4, 5 } }, { { 2, 1 } } }, { result, indices })
    assert.equal(result, (gpu.min(result, x, 1)))
    same({ { 1, 1 } }, result)
    assert.equal(result, result:renorm(x, 1, 1, 100))
    assert.equal(x, x:renorm(INF, 1, 4))
    same({ { 0.8, 4 }, { 4, 1 } }, x, 1e-6)
  end)

  it("write to strided results, and to results that overlap the input", function()
    local x = tensor { { 1, 2, 3 }, { 4, 5, 6 } }
    x:narrow(2, 1, 1):sum(x, 2)
    same({ { 6, 2, 3 }, { 15, 5, 6 } }, x)
    same({ { 21, 7, 9 } }, x:sum(x, 1))
    local whole = tensor({ { 7, 9 }, { 8, 3 } }, "int64")
    same({ { { 9 }, { 8 } }, { { 2 }, { 1 } } }, { gpu.max(whole.new(), whole, whole, 2) })
  end)

  it("read expanded tensors, and expand the second operand of dist", function()
    local rows = tensor({ { 3, 4 } }):expand(1000, 2)
    same({ 7000, { { 3000, 4000 } }, 25000 }, { rows:sum(), rows:sum(1), rows:dot(rows) })
    same(1000, rows:dist(tensor { 3, 5 }, 1))
  end)

  it("of nothing give their identities", function()
    local none = gpu.empty(0).new()
    same(
      { 0, 1, NAN, NAN, 0, true, false },
      { none:sum(), none:prod(), none:mean(), none:var(), none:norm(), none:all(), none:any() }
    )
    assert.same({ 0, 3 }, gpu.empty(0, 3):renorm(2, 1, 1):size())
    assert.is_false(gpu.ones(2, 3):equal(gpu.ones(3, 2)))
  end)

  it("are replayed by gpu.capture, where a number cannot be read", function()
    local x, mean, index, probabilities, totals = gpu.zeros(300000), nil, nil, nil, nil
    local step = gpu.capture(function()
      mean, index = x:mean(1), select(2, x:max(1))
      probabilities, totals = gpu.softmax(x), x:cumsum()
    end)
    for _, at in ipairs { 5, 290000 } do
      x:zero()[at] = 600000
      step()
      same({ 2, at, 1, 600000 }, { mean[1], index[1], probabilities[at], totals[-1] })
    end
    fails(function()
      gpu.capture(function() x:any() end)
    end, "tensor:any", "inside gpu.capture")
  end)

  it("explain bad input, and leave the result alone", function()
    local x, long, result = gpu.ones(2, 3), tensor({ 1 }, "int64"), tensor { 7 }
    fails(function() result:sum(x, 3) end, "tensor:sum", "dimension 3 is out of range")
    fails(function() x:sum "1" end, "(tensor) or ([result,] tensor, dimension)", '"1"')
    fails(function() long:mean() end, "needs a floating dtype, not int64")
    fails(function() gpu.empty(0, 2):max(1) end, "no elements to choose from", "0x2")
    fails(function() gpu.max(result, gpu.ones(1), x, 1) end, "must be int64", "is float32")
    fails(function() gpu.max(long, long, long, 1) end, "a tensor each")
    fails(function() return gpu.ones(3) * gpu.ones(2) end, "sizes 3 and 2 do not match")
    fails(function() x:dist(gpu.ones(4)) end, "sizes 2x3 and 4 do not match")
    fails(function() x:equal(long) end, "float32", "int64")
    fails(function() x:norm(NAN) end, "cannot be NaN")
    fails(function() result:trace() end, "needs a matrix")
    fails(function() result:renorm(2, 1, 1) end, "at least 2 dimensions")
    fails(function() result:renorm(x, 0, 1, 1) end, "above 0, not 0")
    fails(function() result:renorm(x, 2, 1, -1) end, "0 or more, not -1")
    same({ 7 }, result)
  end)
end)
