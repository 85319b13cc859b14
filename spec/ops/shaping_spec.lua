local gpu = require "gpu"
local lines = require "spec.support.lines"
local support = require "spec.support"

local array, count, flat = lines.array, lines.count, lines.flat
local fails, same = support.fails, support.same

local function random_tensor(random, sizes)
  local elements = array(count(sizes), function() return random(0, 100) end)
  return lines.tensor(random, elements, sizes, support.dtypes[random(1, 7)]), elements
end

support.each_device("shaping", function()
  local a, b
  before_each(function()
    a, b = gpu.tensor { { 1, 2, 3 }, { 4, 5, 6 } }, gpu.tensor { { 7, 8, 9 } }
  end)
  after_each(function()
    a, b = nil, nil
  end)

  it("joins what it has split", function()
    local random = support.random(1)
    for _ = 1, 100 do
      local sizes = lines.sizes(random, 4, 6)
      local dimension, length = random(1, #sizes), random(1, 4)
      sizes[dimension] = random(1, 9)
      local tensor, elements = random_tensor(random, sizes)
      local pieces = tensor:split(length, dimension)
      assert.equal(math.ceil(sizes[dimension] / length), #pieces)
      local joined = gpu.cat(pieces, dimension - #sizes - 1)
      same(sizes, joined:size())
      same(elements, flat(joined))
    end
  end)

  it("joins as Torch7 does", function()
    same({ { 1, 2, 3 }, { 4, 5, 6 }, { 7, 8, 9 } }, a:cat(b, 1))
    same({ { 7, 8, 9, 7, 8, 9 } }, gpu.cat(b, b))
    same({ { 1, 4 }, { 2, 5 }, { 3, 6 } }, gpu.cat(a[1], a[2], 2))
    same(b, gpu.cat { a.new(), gpu.zeros(0), b, gpu.zeros(1, 0) })
    same({ { 1 }, { 2 }, { 3 } }, gpu.cat(gpu.zeros(0), a[1], 2))
    same({ 0 }, gpu.cat(gpu.zeros(0), a.new()):size())
    assert.equal(0, gpu.cat(a.new(), a.new()):dim())
    assert.equal(b, b:cat({ a, b }, 1))
    same({ { 1, 2, 3 }, { 4, 5, 6 }, { 7, 8, 9 } }, b)
  end)

  it("names the user's call and line, and keeps the result, when it cannot join", function()
    local result = gpu.ones(1)
    fails(
      function() gpu.cat(result, { a, b }) end,
      "shaping_spec.lua",
      "gpu.cat: cannot join 2x3 and"
    )
    fails(
      function() result:cat { a, a:long() } end,
      "tensor:cat: one tensor is float32 and another"
    )
    fails(function() gpu.cat { a, nil, a } end, "entry 2")
    fails(function() gpu.cat {} end, "no tensors")
    fails(function() gpu.cat(a, a, 0) end, "gpu.cat: dimension 0")
    fails(function() gpu.cat(a, 1) end, "gpu.cat: expected (first, second")
    same({ 1 }, result)
  end)

  it("cuts into views", function()
    local pieces = { "stale", "stale", "stale" }
    assert.equal(pieces, gpu.chunk(pieces, a, 2, 2))
    same({ { { 1, 2 }, { 4, 5 } }, { { 3 }, { 6 } } }, pieces)
    a:split(1)[2]:zero()
    same({ { 1, 2, 3 }, { 0, 0, 0 } }, a)
    assert.same({}, gpu.zeros(0):chunk(3))
    fails(function() a:split(0) end, "tensor:split: the size must be at least 1, not 0")
    fails(function() a:chunk(1.5) end, "the count", "1.5")
  end)

  it("repeats as joining would, in up to 8 dimensions", function()
    local random = support.random(2)
    for trial = 1, 40 do
      local sizes = trial == 1 and { 2, 2, 2, 2, 2, 2 } or lines.sizes(random, 8, 2)
      local tensor = random_tensor(random, sizes)
      local expected, counts = tensor, {}
      for d = 1, #sizes do
        counts[d] = trial == 1 and 2 or random(1, 2)
        if counts[d] == 2 then expected = gpu.cat(expected, expected, d) end
      end
      local repeated = tensor:repeatTensor(counts)
      same(expected:size(), repeated:size())
      same(flat(expected), flat(repeated))
    end
    same({ { { 7, 8, 9, 7, 8, 9 } }, { { 7, 8, 9, 7, 8, 9 } } }, b:repeatTensor(b, 2, 1, 2))
    same({ 0, 3 }, a:repeatTensor(0, 1):size())
    fails(function() a:repeatTensor(2) end, "2x3", "at least 2 counts")
    fails(function() a:repeatTensor(1, -1) end, "a count must be at least 0")
  end)

  it("takes and makes diagonals", function()
    same({ 1, 5 }, a:diag())
    same({ 3 }, a:diag(2))
    same({ 2, 6 }, a:t():diag(-1))
    same({ 0 }, a:diag(5):size())
    same({ { 0, 0, 0 }, { 2, 0, 0 }, { 0, 5, 0 } }, gpu.diag(a:select(2, 2), -1))
    same({ { 0 } }, gpu.zeros(0):diag(1))
    fails(function() gpu.zeros(1, 1, 1):diag() end, "a vector or a matrix", "1x1x1")
  end)

  it("keeps a triangle", function()
    local random = support.random(3)
    for _ = 1, 40 do
      local rows, columns, k = random(0, 5), random(0, 5), random(-7, 7)
      local matrix, elements = random_tensor(random, { rows, columns })
      for name, sign in pairs { tril = 1, triu = -1 } do
        local expected = array(#elements, function(i)
          local above = (i - 1) % columns - math.floor((i - 1) / columns)
          return sign * above <= sign * k and elements[i] or 0
        end)
        same(expected, flat(gpu[name](matrix, k)))
      end
    end
    a[1][3] = 0 / 0
    same({ { 1, 0, 0 }, { 4, 5, 0 } }, a:tril(a))
    same({ { { 1, 1 }, { 0, 1 } }, { { 1, 1 }, { 0, 1 } } }, gpu.ones(2, 2, 2):triu())
    local batch = gpu.ones(2, 2, 3):permute(3, 1, 2)
    same(gpu.ones(2, 2):tril():expand(3, 2, 2), batch:tril(batch))
    fails(function() a[1]:triu() end, "tensor:triu: needs a matrix")
  end)

  it("takes cross products", function()
    same({ -3, 6, -3 }, a[1]:cross(a[2]))
    same({ { -6, 12, -6 }, { -3, 6, -3 } }, a:cross(a, b:expand(2, 3)))
    same({ { 0 }, { 0 }, { 0 } }, gpu.cross(b:t(), b:t(), -2))
    local thirds = gpu.range(1, 3, { dtype = "float64" }):div(3.3)
    same({ 0, 0, 0 }, thirds:cross(thirds))
    same(
      { 0, 0, 300 },
      gpu.tensor({ 300, 300, 0 }):half():cross(gpu.tensor({ 300, 301, 0 }):half())
    )
    fails(function() a:cross(b) end, "2x3 and 1x3")
    fails(function() a:cross(a, a, 1) end, "dimension 1", "size of 3")
    fails(function() gpu.ones(2):cross(gpu.ones(2)) end, "no dimension of size 3")
  end)

  it("replays", function()
    local result
    local step = gpu.capture(function() result = a:cat(b, 1):triu():diag(1):repeatTensor(2) end)
    a:mul(10)
    step()
    same({ 20, 60, 20, 60 }, result)
  end)
end)
