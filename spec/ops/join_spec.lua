local gpu = require "gpu"
local support = require "spec.support"
local fails, same = support.fails, support.same
local T = gpu.tensor

support.each_device("joining", function()
  local random = support.random(5)

  -- Contiguous, misaligned, with gaps, transposed or expanded.
  local function piece(sizes, dtype, layout)
    local padded, d = { support.unpack(sizes) }, random(1, #sizes)
    padded[d] = ({ sizes[d], sizes[d] + 1, 2 * sizes[d], sizes[d], 1 })[layout]
    if layout == 4 then
      padded[1], padded[#sizes] = padded[#sizes], padded[1]
    end
    local x = gpu.rand(padded):mul(250):to(dtype)
    if layout == 2 or layout == 3 then return x:narrow(d, padded[d] - sizes[d] + 1, sizes[d]) end
    return layout == 4 and x:transpose(1, -1) or x:expand(sizes)
  end

  it("puts every piece in its place, whatever their number, sizes and layouts", function()
    for round = 1, support.sanitized and 20 or 90 do
      local dtype, rank = support.dtypes[round % 7 + 1], random(1, 3)
      local d, unit = random(1, rank), 2 ^ random(0, 4)
      local count = round % 9 == 0 and random(99, 210) or random(1, 10)
      local sizes, pieces = {}, {}
      for k = 1, rank do
        sizes[k] = random(1, 5) * (k == rank and unit or 1)
      end
      for i = 1, count do
        sizes[d] = unit * random(0, count <= 10 and random(1, 4) == 1 and 300 or 3)
        pieces[i] = piece(sizes, dtype, round % 2 == 0 and 1 or random(1, 5))
      end
      local joined, start = gpu.cat(pieces, d), 1
      local expected = joined.new(joined:size())
      for _, part in ipairs(pieces) do
        expected:narrow(d, start, part:size(d)):copy(part)
        start = start + part:size(d)
      end
      assert.equal(start - 1, joined:size(d))
      assert.is_true(expected:equal(joined), "round " .. round)
    end
  end)

  it("takes large pieces among small ones", function()
    local whole = gpu.range(1, 2 ^ 22 + 9)
    local ends = { whole:sub(1, 3), whole:sub(4, -5), whole:sub(-4, -1) }
    assert.is_true(whole:equal(gpu.cat(ends)))
    assert.is_true(whole:equal(gpu.cat(whole:split(2 ^ 20))))
    local matrix = gpu.rand(2051, 2055)
    assert.is_true(matrix:equal(gpu.cat(matrix:split(2050, 2), 2)))
    local every_other = gpu.rand(70001, 33, 2):select(3, 2)
    assert.is_true(every_other:equal(gpu.cat(every_other:split(15, 2), 2)))
  end)

  it("refuses three tensors without a list, and gives both spellings", function()
    local a, b, c = T { 1 }, T { 2 }, T { 3 }
    for _, call in ipairs {
      function() gpu.cat(a, b, c) end,
      function() gpu.cat(a, b, c, 1) end,
      function() gpu.cat(a, b, c, c) end,
      function() a:cat(b, c) end,
    } do
      fails(call, "gpu.cat({a, b, c}", "gpu.cat(a, {b, c}")
    end
    same({ 1 }, a)
    same({ 1, 2, 3 }, gpu.cat(a, { a, b, c }))
  end)

  it("refuses a total that is too large", function()
    local huge, list = gpu.ones(1):expand(2 ^ 59), {}
    for i = 1, 32 do
      list[i] = huge
    end
    fails(function() gpu.cat(list) end, "too large")
    fails(function() gpu.stack(list) end, "too large")
  end)

  it("stacks along a new dimension", function()
    local a, b = T { { 1, 2 }, { 3, 4 } }, T({ { 5, 7 }, { 6, 8 } }):t()
    same({ { { 1, 2 }, { 3, 4 } }, { { 5, 6 }, { 7, 8 } } }, gpu.stack { a, b })
    same({ { { 1, 2 }, { 5, 6 } }, { { 3, 4 }, { 7, 8 } } }, gpu.stack({ a, b }, 2))
    same({ { { 1, 5 }, { 2, 6 } }, { { 3, 7 }, { 4, 8 } } }, gpu.stack({ a, b }, -1))
    assert.same({ 2, 0 }, gpu.stack({ gpu.empty(0), gpu.empty(0) }):size())
    local result = a.new()
    assert.equal(result, gpu.stack(result, { a[2] }))
    same({ { 3, 4 } }, result)
  end)

  it("stacks only a list of like tensors", function()
    local a = gpu.ones(2, 3)
    fails(function() gpu.stack { a, a, a:t() } end, "2x3 and 3x2 (entry 3)")
    fails(function() gpu.stack { a, a:double() } end, "float64")
    fails(function() gpu.stack { a, 1 } end, "entry 2 of the list")
    fails(function() gpu.stack {} end, "no tensors")
    fails(function() gpu.stack({ a }, 4) end, "dimension 4 is out of range")
    fails(function() gpu.stack { a:view(1, 1, 1, 1, 1, 1, 2, 3) } end, "at most 8")
    fails(function() gpu.stack(a, a) end, "{tensors}")
    fails(function() gpu.stack(a, a, a) end, "{tensors}")
  end)

  it("can be captured", function()
    local whole, joined = gpu.zeros(3, 120), gpu.empty(120, 3, 1)
    local graph = gpu.capture(function() gpu.stack(joined, whole:split(1, 2)) end)
    whole:uniform()
    graph()
    same(whole:t(), joined:view(120, 3))
  end)
end)
