local gpu = require "gpu"
local lines = require "spec.support.lines"
local support = require "spec.support"

local array, count, flat = lines.array, lines.count, lines.flat
local fails, same = support.fails, support.same

local specials = { 0 / 0, -(0 / 0), math.huge, -math.huge, 0, -1 / math.huge, 2 ^ -20 }
local spans = { int64 = 2 ^ 52, int32 = 2 ^ 31 - 1 }

-- Half of the elements come from a few values, so that there are ties.
local function random_tensor(random, sizes, dtype)
  local elements = array(count(sizes), function()
    local ties = random(1, 2) == 1
    if dtype == "uint8" then return random(0, 255) end
    if spans[dtype] then return ties and random(-2, 2) or random(-spans[dtype], spans[dtype]) end
    return ties and specials[random(1, #specials)] or (random() - 0.5) * 1000
  end)
  return lines.tensor(random, elements, sizes, dtype)
end

local function below(a, b) return a < b or (a == a and b ~= b) end

-- Returns a function that checks a call's results against the places `first` to `last` of a sort.
local function checker(tensor, dimension, descending)
  local sizes, elements, orders = tensor:size(), flat(tensor), {}
  local size = sizes[dimension]
  lines.each(sizes, dimension, function(at)
    local line = array(size, function(position) return elements[at(position, size)] end)
    local order = array(size, function(position) return position end)
    table.sort(order, function(i, j)
      local a, b = line[descending and j or i], line[descending and i or j]
      return below(a, b) or (i < j and not below(b, a))
    end)
    orders[at] = order
  end)
  return function(first, last, values, indices)
    local kept, expected = last - first + 1, {}
    for at, order in pairs(orders) do
      for place = 1, kept do
        expected[at(place, kept)] = order[first + place - 1]
      end
    end
    local label = ("places %d to %d of %s %s along %d"):format(
      first,
      last,
      table.concat(sizes, "x"),
      tensor:dtype(),
      dimension
    )
    assert.equal("int64", indices:dtype())
    same(lines.with_size(sizes, dimension, kept), indices:size(), 0, label)
    same(expected, flat(indices), 0, label)
    assert.is_true(tensor:gather(dimension, indices):bytes() == values:bytes(), label)
  end
end

local function check(random, sizes, dimension, dtype)
  local tensor, size = random_tensor(random, sizes, dtype), sizes[dimension]
  local descending = random(1, 2) == 1
  local expect = checker(tensor, dimension, descending)
  expect(1, size, tensor:sort(dimension, descending))
  for _, k in ipairs { math.min(size, 3), math.min(size, 500), random(0, size) } do
    expect(1, k, tensor:topk(k, dimension, descending))
  end
  if size == 0 or descending then return end
  local k, middle = random(1, size), math.ceil(size / 2)
  expect(k, k, tensor:kthvalue(k, dimension))
  local numbers = gpu.where(tensor:eq(tensor), tensor, 0)
  checker(numbers, dimension)(middle, middle, numbers:median(dimension))
end

support.each_device("sorting", function(device)
  for seed, dtype in ipairs(support.dtypes) do
    it("agrees with a stable sort of " .. dtype .. " along any dimension", function()
      local random = support.random(seed)
      for _ = 1, 25 do
        local sizes = lines.sizes(random, 4, 6)
        check(random, sizes, random(1, #sizes), dtype)
      end
      for _, length in ipairs { 17, 64, 300, 2048, 2049, 4096, 4097 } do
        check(random, { 3, length }, 2, dtype)
      end
      check(random, { 700, 5 }, 2, dtype)
      check(random, { 5000, 2 }, 1, dtype)
      check(random, { 35000 }, 1, dtype)
    end)
  end

  it("finds the top of rows that keep improving", function()
    local values, indices = gpu.range(1, 200000):view(2, -1):topk(3, true)
    same({ { 100000, 99999, 99998 }, { 200000, 199999, 199998 } }, values)
    same({ { 100000, 99999, 99998 }, { 100000, 99999, 99998 } }, indices)
  end)

  it("tells apart int64 values that doubles cannot", function()
    local x = gpu.tensor({ 2, 0, 1 }, { dtype = "int64" }):add(2 ^ 62)
    same({ 2, 3, 1 }, select(2, x:sort()))
  end)

  it("has Torch7's defaults and result-first forms", function()
    local x = gpu.tensor { { 3, 1, 2 }, { 0, 5, 4 } }
    same({ { 3, 2, 1 }, { 5, 4, 0 } }, (x:sort(true)))
    same({ { 1 }, { 0 } }, (x:topk()))
    same({ { 2 }, { 4 } }, (gpu.median(x)))
    local values, indices = gpu.zeros(3, 2):t(), gpu.zeros(1, { dtype = "int64" })
    assert.same({ values, indices }, { gpu.sort(values, indices, x, 1) })
    same({ { 0, 1, 2 }, { 3, 5, 4 } }, values)
    same({ { 2, 1, 1 }, { 1, 2, 2 } }, indices)
    assert.equal(values, (gpu.topk(values, x, 2)))
    assert.equal(indices, (select(2, gpu.kthvalue(indices, x, 3))))
    same({ { 1 }, { 2 } }, indices)
    gpu.sort(x, indices, x)
    same({ { 1, 2, 3 }, { 0, 4, 5 } }, x)
  end)

  it("refuses what it cannot do", function()
    local x, whole = gpu.zeros(2, 3), gpu.zeros(3, { dtype = "int64" })
    fails(function() x:topk(4) end, "tensor:topk", "k is 4", "from 0 to 3")
    fails(function() x:kthvalue(0, 1) end, "k is 0", "from 1 to 2")
    fails(function() gpu.zeros(0):median() end, "no elements")
    fails(function() x.new():sort() end, "no dimension")
    fails(function() gpu.sort(x.new(), x.new(), x) end, "must be int64")
    fails(function() gpu.sort(whole, whole, whole) end, "a tensor each")
  end)

  it("replays", function()
    for _, length in ipairs { 5, 40000 } do
      local x = gpu.zeros(length)
      local sorted, top
      local step = gpu.capture(function()
        sorted, top = x:sort(), x:topk(2, true)
      end)
      x:range(length, 1, -1)
      step()
      same(gpu.range(1, length), sorted)
      same({ length, length - 1 }, top)
    end
  end)

  describe("randperm", function()
    it("is the CPU's permutation for the seed", function()
      for _, length in ipairs { 0, 1, 100, 60000 } do
        gpu.manualSeed(length)
        local permutation = gpu.randperm(length)
        assert.equal("int64", permutation:dtype())
        same(gpu.range(1, length), (permutation:sort()))
        gpu.manualSeed(length)
        same(gpu.randperm(length, { device = "cpu", dtype = "float32" }), permutation)
      end
    end)

    it("gives every order about as often", function()
      gpu.manualSeed(5)
      local seen, orders, result = {}, 0, gpu.zeros(0, { dtype = "uint8" })
      for _ = 1, 1200 do
        local order = result:randperm(3):bytes()
        seen[order] = (seen[order] or 0) + 1
      end
      for _, times in pairs(seen) do
        orders = orders + 1
        assert.near(200, times, 55)
      end
      assert.equal(6, orders)
    end)

    it("draws afresh at each replay", function()
      gpu.manualSeed(2)
      local expected, result = { gpu.randperm(5000), gpu.randperm(5000) }, gpu.randperm(5000)
      local shuffle = gpu.capture(function() result:randperm(5000) end)
      gpu.manualSeed(2)
      for _, permutation in ipairs(expected) do
        shuffle()
        same(permutation, result)
      end
      assert.equal(device, result:device())
    end)

    it("refuses a dtype that cannot count so far", function()
      same(gpu.range(1, 2048), (gpu.randperm(2048, { dtype = "float16" }):sort()))
      fails(function() gpu.randperm(2050, { dtype = "float16" }) end, "float16", "2050")
      fails(function() gpu.randperm(256, { dtype = "uint8" }) end, "uint8", "256")
      fails(function() gpu.randperm(-1) end, "gpu.randperm", "-1")
    end)
  end)
end)
