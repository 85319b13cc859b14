local autograd = require "spec.autograd.support"
local gpu = require "gpu"
local nn = require "gpu.nn"
local simulator = require "spec.support.simulator"
local support = require "spec.support"

local NAMES = { "the result", "d_q", "d_k", "d_v" }

-- The result, and the gradients of its dot product with g.
local function differentiate(q, k, v, options, g)
  local gradients, _, out = gpu.grad(function(inputs)
    local y = nn.attention(inputs[1], inputs[2], inputs[3], options)
    return inputs[4]:sum() + gpu.cmul(y, g):sum(), y -- the first term serves an empty y
  end) { q, k, v, q.new { 0 } }
  return { out, gradients[1], gradients[2], gradients[3] }
end

-- One query by the definition, on Lua tables.
local function attend_plainly(query, keys, values, bias, scale)
  local scores, largest, sum, row = {}, -math.huge, 0, {}
  for j, key in ipairs(keys) do
    local dot = 0
    for d, x in ipairs(query) do
      dot = dot + x * key[d]
    end
    scores[j] = scale * dot + bias(j)
    largest = math.max(largest, scores[j])
  end
  for j, score in ipairs(scores) do
    local weight = score == -math.huge and 0 or math.exp(score - largest)
    sum = sum + weight
    for d, x in ipairs(values[j]) do
      row[d] = (row[d] or 0) + weight * x
    end
  end
  for d, x in ipairs(row) do
    row[d] = sum == 0 and 0 or x / sum
  end
  return row
end

local function by_definition(q, k, v, options)
  local queries, keys, group = q:size(3), k:size(3), q:size(2) / k:size(2)
  local mask = options.mask and options.mask:expand(q:size(1), q:size(2), queries, keys):totable()
  local is_added = mask and options.mask:dtype() ~= "uint8"
  local out, scale = q:totable(), options.scale or q:size(4) ^ -0.5
  k, v = k:totable(), v:totable()
  for b, heads in ipairs(out) do
    for h, rows in ipairs(heads) do
      local shared = math.ceil(h / group)
      for i, query in ipairs(rows) do
        rows[i] = attend_plainly(query, k[b][shared], v[b][shared], function(j)
          if options.causal and j > i + keys - queries then return -math.huge end
          if is_added then return mask[b][h][i][j] end
          return mask and mask[b][h][i][j] == 0 and -math.huge or 0
        end, scale)
      end
    end
  end
  return out
end

local MASKS = {
  random = function(batch, heads, queries, keys)
    return gpu.rand(batch, heads, queries, keys):lt(0.6)
  end,
  padding = function(batch, _, _, keys) -- on the left, so that causal queries go blind
    local mask = gpu.ones(batch, 1, 1, keys, { dtype = "uint8" })
    mask[{ 1, {}, {}, { 1, math.ceil(keys * 0.6) } }] = 0
    return mask
  end,
  bias = function(_, heads, rows, keys) return gpu.randn(heads, keys, rows):transpose(2, 3) end,
  blind = function(_, _, queries, keys)
    local mask = gpu.randn(queries, keys)
    mask[1] = -math.huge
    return mask:maskedFill(gpu.rand(queries, keys):lt(0.3), -math.huge)
  end,
}

-- A case lists batch, heads, key heads, queries, keys, size and, if it differs, the values' size.
local function draw(case, dtype)
  local batch, heads, key_heads, queries, keys, size, value_size = support.unpack(case)
  local function heads_of(count, length, width)
    if case.layout == "packed" then
      return gpu.randn(batch, length, 3, count, width, { dtype = dtype }):permute(3, 1, 4, 2, 5)[2]
    elseif case.layout == "shifted" then
      return gpu.randn(batch, count, length, width + 1, { dtype = dtype }):narrow(4, 2, width)
    elseif case.layout == "transposed" then
      return gpu.randn(batch, count, width, length, { dtype = dtype }):transpose(3, 4)
    end
    return gpu.randn(batch, count, length, width, { dtype = dtype })
  end
  gpu.manualSeed(queries + keys)
  local mask = case.mask and MASKS[case.mask](batch, heads, queries, keys)
  return heads_of(heads, queries, size),
    heads_of(key_heads, keys, size),
    heads_of(key_heads, keys, value_size or size),
    { causal = case.causal, scale = case.scale, mask = mask },
    heads_of(heads, queries, value_size or size)
end

local function title_of(case)
  local words = { table.concat(case, "x"), case.causal and "causal" or "full" }
  words[#words + 1] = case.mask and "mask " .. case.mask
  words[#words + 1] = case.layout
  return table.concat(words, ", ")
end

local SMALL = {
  { 2, 2, 2, 5, 7, 8 },
  { 2, 4, 2, 6, 6, 3, 5, causal = true, layout = "packed" },
  { 1, 2, 1, 3, 9, 8, causal = true, scale = -0.7, layout = "transposed" },
  { 2, 1, 1, 9, 4, 4, causal = true },
  { 2, 3, 1, 1, 6, 8, causal = true, mask = "random" },
  { 2, 2, 2, 5, 5, 8, causal = true, mask = "padding" },
  { 2, 4, 2, 4, 5, 2, mask = "bias", scale = 2 },
  { 1, 2, 2, 4, 6, 8, mask = "blind", layout = "shifted" },
  { 1, 1, 1, 140, 131, 2, causal = true, mask = "random" },
}

-- Around the kernels' tiles of 32 and 64, their padded sizes, and their split of long caches.
local LARGE = {
  { 1, 1, 1, 1, 1, 8 },
  { 1, 1, 1, 64, 64, 64 },
  { 2, 3, 3, 200, 200, 64, causal = true, layout = "packed" },
  { 12, 4, 4, 64, 64, 32, causal = true, layout = "packed" },
  { 1, 4, 2, 129, 191, 128, causal = true },
  { 2, 6, 2, 97, 33, 80, 24, causal = true, layout = "shifted" },
  { 1, 2, 1, 170, 65, 40, 96, scale = 0.3, layout = "transposed" },
  { 2, 2, 2, 130, 130, 64, causal = true, mask = "padding" },
  { 2, 4, 2, 70, 300, 128, mask = "random" },
  { 2, 2, 1, 100, 90, 16, mask = "bias" },
  { 1, 2, 2, 66, 515, 64, causal = true, mask = "blind" },
  { 2, 8, 2, 1, 3001, 128, causal = true, mask = "random", layout = "packed" },
  { 1, 12, 12, 1, 1000, 64, causal = true },
  { 2, 2, 2, 3, 2500, 64, causal = true, mask = "padding" },
  { 1, 1, 1, 700, 700, 64, causal = true },
  { 5, 31, 31, 321, 321, 8, causal = true },
  { 1, 2, 2, 40, 50, 136 },
}

-- Of the distance from float64's result, as a share of its length. Before Hopper, float32's sums
-- over thousands of keys are cuBLAS's plain ones.
local TOLERANCE = { float32 = 1e-6, float16 = 8e-4, bfloat16 = 6e-3 }

local function check_against_float64(q, k, v, options, g, tolerance)
  local expected = differentiate(q:double(), k:double(), v:double(), options, g:double())
  for i, actual in ipairs(differentiate(q, k, v, options, g)) do
    assert.equal(q:dtype(), actual:dtype())
    local share = (actual:double() - expected[i]):norm() / math.max(expected[i]:norm(), 1)
    assert.is_true(share <= tolerance, ("%s %s errs by %.3g"):format(q:dtype(), NAMES[i], share))
  end
end

support.each_device("nn.attention", function(device)
  for _, case in ipairs(SMALL) do
    it("follows the definition: " .. title_of(case), function()
      for dtype, tolerance in pairs { float64 = 1e-13, float32 = 2e-6 } do
        local q, k, v, options = draw(case, dtype)
        support.same(by_definition(q, k, v, options), nn.attention(q, k, v, options), tolerance)
      end
    end)

    it("has the gradients of finite differences: " .. title_of(case), function()
      local q, k, v, options = draw(case, "float64")
      local is_added = options.mask and options.mask:dtype() ~= "uint8"
      autograd.check(
        function(a, b, c, mask)
          return nn.attention(
            a,
            b,
            c,
            { causal = case.causal, scale = case.scale, mask = mask or options.mask }
          )
        end,
        { q, k, v, is_added and options.mask:double() or nil },
        "attention"
      )
    end)
  end

  it("keeps a row uniform under a mask of the lowest float32", function()
    local q, k, v, _, g = draw({ 1, 1, 1, 4, 8, 8 }, "float32")
    local mask = gpu.zeros(4, 8):fill(-3.4e38)
    local results = differentiate(q, k, v, { mask = mask }, g)
    support.same(v:mean(3):expandAs(g), results[1], 1e-6)
    support.same((g:sum(3) / 8):expandAs(v), results[4], 1e-6)
  end)

  it("hides a NaN key, and passes on one that is seen", function()
    local q, k, v = draw({ 1, 1, 1, 4, 4, 8 }, "float32")
    local clean = nn.attention(q, k, v, { causal = true })[1][1]
    k[{ 1, 1, 4, 2 }] = 0 / 0
    local out = nn.attention(q, k, v, { causal = true })[1][1]
    support.same(clean:narrow(1, 1, 3), out:narrow(1, 1, 3))
    assert.is_true(out[4]:ne(out[4]):all())
  end)

  it("gives packed heads a result that joins without a copy", function()
    local q, k, v = draw({ 2, 3, 3, 5, 5, 8, layout = "packed" }, "float32")
    assert.is_true(nn.attention(q, k, v):transpose(2, 3):isContiguous())
    assert.is_true(nn.attention(q:contiguous(), k, v):isContiguous())
  end)

  it("takes any stride along a size of 1", function()
    local q, k, v = draw({ 1, 1, 1, 1, 70, 8 }, "float16")
    local odd = q.new(q, 1, q:size(), { 3, 5, 7, 1 })
    assert.is_true(nn.attention(q, k, v):equal(nn.attention(odd, k, v)))
  end)

  it("takes no keys, queries or sequences", function()
    for _, case in ipairs { { 2, 2, 1, 3, 0, 8 }, { 2, 2, 1, 0, 3, 8 }, { 0, 2, 1, 3, 3, 8 } } do
      local q, k, v, _, g = draw(case, "float32")
      for i, result in ipairs(differentiate(q, k, v, { causal = true }, g)) do
        assert.is_true(result:equal(({ g, q, k, v })[i]:clone():zero()))
      end
    end
  end)

  it("takes a tensor for the scale, and differentiates it", function()
    local q, k, v, _, g = draw(SMALL[1], "float64")
    local function loss(scale) return nn.attention(q, k, v, { scale = scale }):dot(g) end
    local gradient, value = gpu.grad(loss)(q.new { 0.4 })
    support.same(loss(0.4), value:item(), 1e-12)
    support.same((loss(0.4 + 1e-6) - loss(0.4 - 1e-6)) / 2e-6, gradient:item(), 1e-6)
  end)

  it("follows gpu.autocast", function()
    local q, k, v = draw(SMALL[1], "float32")
    local expected = nn.attention(q:to "bfloat16", k:to "bfloat16", v:to "bfloat16")
    assert.is_true(expected:equal(gpu.autocast("bfloat16", nn.attention, q, k, v)))
  end)

  it("counts only the keys up to a length, which a replay reads anew", function()
    for _, case in ipairs {
      { 1, 4, 2, 1, 700, 16, causal = true },
      { 2, 2, 2, 1, 300, 72 },
      { 2, 2, 2, 70, 150, 8, causal = true, mask = "bias" },
      { 1, 2, 1, 3, 300, 8, mask = "random" },
    } do
      local q, k, v, options, g = draw(case, "float32")
      local length, keys, mask = gpu.zeros(1, { dtype = "int32" }), case[5], options.mask
      local replay, out =
        gpu.capture(nn.attention, q, k, v, { causal = case.causal, mask = mask, length = length })
      for _, count in ipairs { 1, 65, keys - 1, keys + 5 } do
        local seen = math.min(count, keys)
        options.mask, options.length = mask and mask:narrow(-1, 1, seen), nil
        local expected = differentiate(q, k:narrow(3, 1, seen), v:narrow(3, 1, seen), options, g)
        length:fill(count)
        replay()
        support.same(expected[1], out, 1e-5)
        options.mask, options.length = mask, count
        local actual = differentiate(q, k, v, options, g)
        support.same(
          { expected[2], expected[4] },
          { actual[2], actual[4]:narrow(3, 1, seen) },
          1e-5
        )
      end
      length:fill(-1)
      replay()
      assert.equal(0, out:norm())
    end
  end)

  it("differentiates parts of one tensor, used once or more", function()
    for _, parts in ipairs { { 1, 2, 3 }, { 1, 1, 3 }, { 2, 2, 2 } } do
      local gradient = gpu.grad(function(x)
        local qkv = x:permute(3, 1, 4, 2, 5)
        local y = nn.attention(qkv[parts[1]], qkv[parts[2]], qkv[parts[3]], { causal = true })
        return y:sin():sum() + (parts[1] == 2 and x:sum() or 0)
      end)
      local x = gpu.randn(2, 9, 3, 2, 8)
      support.same(gradient(x:double()), gradient(x):double(), 1e-5)
    end
  end)

  it("replays with new data", function()
    local q, k, v, options = draw({ 1, 4, 2, 1, 600, 16, mask = "random" }, "float32")
    local replay, out = gpu.capture(nn.attention, q, k, v, options)
    q:normal()
    options.mask:bernoulli(0.5)
    replay()
    assert.is_true(out:equal(nn.attention(q, k, v, options)))
  end)

  it("needs far less memory than the scores would", function()
    local length = 6000 -- their 144 MB
    for _, size in ipairs { 3, 8 } do
      local q, k, v, options, g = draw({ 1, 1, 1, length, length, size, causal = true }, "float32")
      support.with_limit(device, 16e6, function()
        local results = differentiate(q, k, v, options, g)
        support.same(
          nn.attention(q:narrow(3, length, 1), k, v),
          results[1]:narrow(3, length, 1),
          1e-6
        )
        support.same(g:sum(3), results[4]:sum(3), 1e-4)
      end)
      if device.kind == "cpu" then break end -- where both sizes take one path
    end
  end)

  it("names what is wrong", function()
    local x = gpu.zeros(2, 4, 5, 8)
    local function fails(part, q, k, v, options)
      support.fails(function() nn.attention(q, k, v, options) end, "nn.attention: ", part)
    end
    fails("q must be batch x heads x length x size, but is 4x5x8", x[1], x, x)
    fails("v must be a tensor", x, x)
    fails("k must have a floating dtype", x, x:long(), x)
    fails("float64", x, x, x:double())
    fails("k is 1x4x5x8", x, x:narrow(1, 1, 1), x)
    fails("the same heads and length", x, x, x:narrow(3, 1, 4))
    fails("one size", x, x:narrow(4, 1, 4), x)
    fails("a multiple", x, x:narrow(2, 1, 3), x:narrow(2, 1, 3))
    fails("does not expand", x, x, x, { mask = gpu.zeros(2, 5) })
    fails("uint8 or floating", x, x, x, { mask = gpu.zeros(5, 5):long() })
    fails("option 'scale'", x, x, x, { scale = 0 / 0 })
    fails("option 'length'", x, x, x, { length = gpu.ones(1) })
    fails("option 'causal'", x, x, x, { causal = 1 })
    fails('no option "dropout"', x, x, x, { dropout = 0.1 })
  end)

  it("computes 16-bit operands in float32", function()
    for _, dtype in ipairs { "float16", "bfloat16" } do
      local q, k, v, options, g = draw(LARGE[6], dtype)
      check_against_float64(q, k, v, options, g, TOLERANCE[dtype])
    end
  end)
end)

support.each_gpu("attention's kernels", function()
  for dtype, tolerance in pairs(TOLERANCE) do
    for _, case in ipairs(LARGE) do
      it(("agree with float64 in %s: %s"):format(dtype, title_of(case)), function()
        local q, k, v, options, g = draw(case, dtype)
        check_against_float64(q, k, v, options, g, tolerance)
      end)
    end

    it("give the same bits every time in " .. dtype, function()
      local q, k, v, options, g = draw({ 4, 8, 2, 1000, 1000, 64, causal = true }, dtype)
      local first = differentiate(q, k, v, options, g)
      for _ = 1, 3 do
        for i, result in ipairs(differentiate(q, k, v, options, g)) do
          assert.is_true(result:equal(first[i]), NAMES[i])
        end
      end
    end)
  end

  it("do not lose float32's precision along a long sequence of positive values", function()
    local q, k, v = draw({ 8, 64, 1, 2, 30000, 64 }, "float32")
    v:uniform(1, 2)
    local expected = nn.attention(q:double(), k:double(), v:double())
    support.same(0, nn.attention(q, k, v):double():csub(expected):mean(), 6e-7)
  end)
end)

simulator.describe("nn.attention", function()
  local function fused_launches(capability, dtype, queries)
    local machine, names = simulator.machine { gpus = 1, every = { capability = capability } }, {}
    machine:call(function(module, _, options, length)
      module.use(1)
      local q, k = module.empty(1, 2, length, 64, options), module.empty(1, 2, 4096, 64, options)
      module.grad(function(x) return require("gpu.nn").attention(x, k, k):sum() end)(q)
    end, { args = { { dtype = dtype }, queries } })
    for _, entry in ipairs(machine:log "launch") do
      names[#names + 1] = entry.kernel:match "%dattention_([%l_]+)"
    end
    return names
  end

  it("is fused but for float64, and shares out the keys of few queries", function()
    assert.same(
      { "forward", "query_gradient", "key_gradient" },
      fused_launches(90, "float32", 20000)
    )
    assert.same(
      { "forward", "combine", "query_gradient", "key_gradient" },
      fused_launches(90, "float16", 1)
    )
    assert.same({}, fused_launches(90, "float64", 1))
  end)

  it("is composed before Ampere", function()
    if simulator.machine({ gpus = 1, { capability = 75 } }):use(1) ~= 1 then
      return pending "this build has no code for such a GPU"
    end
    assert.same({}, fused_launches(75, "float16", 1))
  end)
end)
