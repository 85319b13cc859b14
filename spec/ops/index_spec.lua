local gpu = require "gpu"
local lines = require "spec.support.lines"
local support = require "spec.support"

local array, count, flat = lines.array, lines.count, lines.flat
local fails, same = support.fails, support.same

local function long(values) return gpu.tensor(values, { dtype = "int64" }) end

-- Checks one call with `length` random indices against a loop.
local function check(random, name, dtype, sizes, dimension, length)
  local size, walked = sizes[dimension], lines.with_size(sizes, dimension, length)
  local slices = name:find "^index"
  local index_sizes = slices and { length } or walked
  local held = array(count(sizes), function() return random(0, 100) end)
  local given = array(count(walked), function() return random(0, 100) end)
  local indices = array(count(index_sizes), function() return random(1, size) end)
  local tensor = lines.tensor(random, held, sizes, dtype)
  local source = lines.tensor(random, given, walked, dtype)
  local index = lines.tensor(random, indices, index_sizes, support.integers[random(1, 2)])
  local reads, adds = name == "index" or name == "gather", name:find "Add"
  local fills = name == "indexFill" or (name == "scatter" and random(1, 3) == 1)

  lines.each(sizes, dimension, function(at)
    for position = 1, length do
      local packed = at(position, length)
      local indexed = at(indices[slices and position or packed], size)
      if reads then
        given[packed] = held[indexed]
      else
        held[indexed] = fills and 7 or given[packed] + (adds and held[indexed] or 0)
      end
    end
  end)

  local label = ("%s of %s %s along %d"):format(name, table.concat(sizes, "x"), dtype, dimension)
  if reads then
    local result = tensor[name](tensor, dimension, index)
    same(walked, result:size(), 0, label)
    same(given, flat(result), 0, label)
    assert.equal(source, source[name](source, tensor, dimension, index))
    same(given, flat(source), 0, label)
  else
    assert.equal(tensor, tensor[name](tensor, dimension, index, fills and 7 or source))
    -- The sums are exact, so they may be rounded or wrapped only once.
    if #held > 0 then same(long(held):to(dtype), flat(tensor), 0, label) end
  end
end

local names = { "index", "gather", "indexFill", "indexCopy", "indexAdd", "scatter", "scatterAdd" }

support.each_device("indexing", function(device)
  for seed, name in ipairs(names) do
    it(name .. " agrees with a loop, for every dtype and layout", function()
      local random = support.random(seed)
      for _, dtype in ipairs(support.dtypes) do
        for _ = 1, 20 do
          local sizes = lines.sizes(random, 4, 5)
          local dimension = random(1, #sizes)
          check(random, name, dtype, sizes, dimension, sizes[dimension] > 0 and random(0, 12) or 0)
        end
        for _, width in ipairs { 2, 4, 8, 16, 48 } do
          check(random, name, dtype, { 9, width }, 1, 20)
          check(random, name, dtype, { 2, 5, width }, 2, 3)
        end
        check(random, name, dtype, { 40, 16 }, 1, 600)
        check(random, name, dtype, { 2, 300 }, 2, 400)
        check(random, name, dtype, { 2, 3000 }, 2, 5000)
        check(random, name, dtype, { 11 }, 1, 5000)
      end
    end)
  end

  it("adds duplicates in order, to the same bits as the CPU", function()
    gpu.manualSeed(1)
    for _, dtype in ipairs(support.floats) do
      for _, length in ipairs { 50, 20000 } do
        local source = gpu.randn(length, 24, { dtype = dtype, device = "cpu" })
        local index = gpu.empty(length, { dtype = "int64", device = "cpu" }):random(7)
        local expected = source.new(7, 24):zero():indexAdd(1, index, source)
        local actual = gpu.zeros(7, 24, { dtype = dtype })
        actual:indexAdd(1, index:to(device), source:to(device))
        assert.equal(expected:bytes(), actual:bytes())
        actual
          :zero()
          :scatterAdd(1, index:to(device):view(-1, 1):expand(length, 24), source:to(device))
        assert.equal(expected:bytes(), actual:bytes())
      end
    end
    same({ 0 }, gpu.zeros(1):indexAdd(1, long { 1, 1, 1 }, gpu.tensor { 1, 2 ^ 30, -2 ^ 30 }))
  end)

  it("reads its operands before it overwrites them", function()
    local x = gpu.range(1, 4)
    same({ 4, 3, 2, 1, 1 }, x:index(x, 1, long { 4, 3, 2, 1, 1 }))
    same({ 1, 4, 3, 2, 1 }, x:indexCopy(1, long { 2, 3, 4, 5, 1 }, x))
    same({ 2, 6, 6, 6, 2 }, x:indexAdd(1, long { 5, 4, 3, 2, 1 }, x))
    local p = long { 2, 3, 1 }
    same({ 3, 1, 2 }, p:gather(p, 1, p))
    same({ 20, 30, 10 }, p:scatter(1, p, long { 10, 20, 30 }))
  end)

  it("takes sources as Torch7 does, and expands them", function()
    local rows = long { 3, 1 }
    same({ { 1, 2 }, { 0, 0 }, { 1, 2 } }, gpu.zeros(3, 2):indexAdd(1, rows, gpu.tensor { 1, 2 }))
    local slices = gpu.zeros(2, 3, 2):indexCopy(2, rows, gpu.range(1, 8):view(4, 2))
    same({ { 2, 4 }, { 6, 8 } }, slices:select(2, 1))
    for _, name in ipairs { "scatter", "scatterAdd", "indexCopy", "indexAdd" } do
      local x = gpu.zeros(3)
      fails(function() x[name](x, -1, rows, gpu.tensor { 5, 6, 7 }) end, "source is 3", "need 2")
      same({ 0, 0, 0 }, x)
    end
    same({ 0, 2 }, gpu.zeros(3, 2):index(1, rows.new()):size())
  end)

  it("reports an index out of range, touches nothing outside, and carries on", function()
    for _, bad in ipairs { 0, -1, 4, 2 ^ 32 + 1, -2 ^ 53 } do
      for _, length in ipairs { 2, 6000 } do
        for _, name in ipairs(names) do
          local whole, index = gpu.zeros(9), gpu.ones(length, { dtype = "int64" })
          local tensor, source = whole:narrow(1, 4, 3), gpu.ones(length)
          local last = name == "indexFill" and 1 or source
          if name == "index" or name == "gather" then last = nil end
          index[length] = bad
          fails(function()
            tensor[name](tensor, 1, index, last)
            gpu.synchronize()
          end, ("index %.0f is out of range (1 to 3)"):format(bad))
          if device.kind ~= "cpu" then tensor[1] = 0 end
          same(gpu.zeros(9), whole)
        end
      end
    end
    fails(function() gpu.zeros(0):index(1, long { 1 }):totable() end, "index 1 is out of range")
  end)

  it("refuses what does not fit", function()
    local x, one = gpu.zeros(2, 3), long { 1 }
    fails(function() x:index(1, gpu.ones(1)) end, "tensor:index", "float32", ":long()")
    fails(function() x:index(3, one) end, "dimension 3 is out of range")
    fails(function() x:index(1, one:view(1, 1, 1, 1, 1, 1, 1, 1)) end, "more than 8 dimensions")
    fails(function() x:index(1, { 1 }) end, "expected ([result,] tensor, dimension, indices)")
    fails(function() x:gather(2, long { { 1 } }) end, "1x1", "2x3", "dimension 2")
    fails(function() x:indexCopy(1, one, gpu.zeros(2, 3)) end, "source is 2x3", "need 1x3")
    fails(function() x:indexAdd(1, one, long { 1, 2, 3 }) end, "float32", "int64")
    fails(function() one:indexFill(1, one, 0.5) end, "0.5")
    fails(function() gpu.zeros(1):expand(3):indexFill(1, one, 1) end, "share memory")
    fails(function() one:index(x, 1, one) end, "the result must be float32")
    same(gpu.zeros(2, 3), x)
  end)

  it("replays with the indices of the moment", function()
    for _, length in ipairs { 4, 5000 } do
      local data, sums = gpu.tensor { 10, 20, 30 }, gpu.zeros(3)
      local index = gpu.ones(length, { dtype = "int64" })
      local step = gpu.capture(function() sums:indexAdd(1, index, data:index(1, index)) end)
      step()
      index:fill(3)
      step()
      same({ 10 * length, 0, 30 * length }, sums)
      index[2] = 9
      fails(function()
        step()
        gpu.synchronize()
      end, "index 9 is out of range")
    end
  end)
end)
