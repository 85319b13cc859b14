local gpu = require "gpu"
local lines = require "spec.support.lines"
local support = require "spec.support"

local fails, flat, same = support.fails, lines.flat, support.same

support.each_device("statistics:", function()
  it("mode is the least of the commonest, at its last position", function()
    local random = support.random(1)
    for _ = 1, 60 do
      local sizes = lines.sizes(random, 3, 7)
      local dimension, size = random(1, #sizes), random(1, 30)
      sizes[dimension] = size
      local elements = lines.array(lines.count(sizes), function() return random(1, 5) end)
      local modes, positions = {}, {}
      lines.each(sizes, dimension, function(at)
        local times, last, best = { 0, 0, 0, 0, 0 }, {}, 1
        for position = 1, size do
          local value = elements[at(position, size)]
          times[value], last[value] = times[value] + 1, position
        end
        for value = 2, 5 do
          if times[value] > times[best] then best = value end
        end
        modes[at(1, 1)], positions[at(1, 1)] = best, last[best]
      end)
      local tensor = lines.tensor(random, elements, sizes, support.dtypes[random(1, 7)])
      local values, indices = tensor:mode(dimension)
      same(lines.with_size(sizes, dimension, 1), values:size())
      same(modes, flat(values))
      same(positions, flat(indices))
    end
    local x = gpu.tensor { 2, 1, 2 }
    same({ 2 }, (gpu.mode(x, x)))
    same({ 2 }, x)
    fails(function() gpu.zeros(0):mode() end, "tensor:mode", "no elements")
  end)

  it("histc counts what is in range, both ends included", function()
    local x = gpu.tensor { 0, 0.7, 1, 2, 3.5, 4, 0 / 0, math.huge }
    same({ 2, 1, 1, 2 }, x:histc(4))
    same({ 1, 1 }, x:histc(2, 1, 3))
    same({ 0, 3, 0 }, gpu.ones(3):histc(3))
    same({ 1, 0, 2 }, gpu.tensor({ -3e38, 2e38, 3e38 }):histc(3))
    same(gpu.zeros(100), gpu.zeros(0):histc())
    assert.equal("float32", x:histc():dtype())
    same({ 3001, 0 }, gpu.zeros(3001, { dtype = "uint8" }):histc(2, 0, 255))
    same({ 6 }, x:histc(x, 1))
    fails(function() gpu.histc(x:byte(), gpu.ones(300), 1) end, "uint8 result cannot hold")
    fails(function() x:histc(0) end, "tensor:histc", "bins must be at least 1")
    fails(function() x:histc(2, 3, 1) end, "from 3 to 1")
  end)

  it("histc puts a number on an edge into the bin that it starts", function()
    for _, dtype in ipairs(support.dtypes) do
      same(gpu.ones(100), gpu.range(0, 99):to(dtype):histc(100, 0, 100), 0, dtype)
    end
    same(gpu.ones(9999), gpu.range(0, 9998):histc(9999, 0, 9999))
    for _, dtype in ipairs { "float32", "float64" } do
      for _, bins in ipairs { 10, 49, 100, 1000 } do
        local edges = gpu.range(0, bins - 1):to(dtype):div(bins)
        same(gpu.ones(bins), edges:histc(bins, 0, 1), 0, dtype)
        local just_below = edges * (1 - support.epsilon[dtype])
        same(gpu.ones(bins - 1), just_below:sub(2, -1):histc(bins, 0, 1):sub(1, -2), 0, dtype)
      end
    end
    for _, dtype in ipairs(support.floats) do
      same({ 1, 0, 1 }, gpu.tensor({ 0.1, 0.7 }, { dtype = dtype }):histc(3, 0.1, 0.7), 0, dtype)
    end
  end)

  it("histc takes any magnitude", function()
    local float64 = { dtype = "float64" }
    same({ 0, 3, 0 }, gpu.tensor({ -1, 1, 5, math.huge }):histc(3, -1e300, 1e300))
    same({ 1, 0, 0, 1, 1 }, gpu.tensor({ -1.7e308, 6e307, 1.7e308 }, float64):histc(5))
    same({ 0, 2, 0 }, gpu.tensor({ 1e20, 1e20 }, float64):histc(3))
  end)

  it("histc agrees with a count in Lua, in any layout and for any number of bins", function()
    local random = support.random(3)
    for _, bins in ipairs { 7, 256, 20000 } do
      local elements, expected = {}, lines.array(bins, function() return 0 end)
      for i = 1, 30 * 41 * 9 do
        local bin = random(0, bins + 1)
        elements[i], expected[bin] = bin - random(1, 7) / 8, (expected[bin] or 0) + 1
      end
      expected[0], expected[bins + 1] = nil, nil
      local x = lines.tensor(random, elements, { 30, 41, 9 }, "float32")
      same(expected, x:histc(bins, 0, bins))
    end
  end)

  it("histc gives each count exactly, or an error", function()
    local ones, counts = gpu.ones(1):expand(2 ^ 24 + 1), gpu.empty(0):long()
    fails(function() return ones:histc(1)[1] end, "float32 cannot hold", "16777217", "int64")
    same({ 2 ^ 24 + 1 }, gpu.histc(counts, ones, 1))
  end)

  it(
    "multinomial finds the few weights of a long row, and loses nothing if there are none",
    function()
      local weights = gpu.zeros(2, 300001)
      weights[1][300001], weights[2][8], weights[2][170001] = 1e-40, 3e38, 3e38
      local drawn = weights:multinomial(200, true)
      same(
        { { { 300001 }, { 8 } }, { { 300001 }, { 170001 } } },
        { (drawn:min(2)), (drawn:max(2)) }
      )
      same(200, drawn[2]:eq(8):sum() + drawn[2]:eq(170001):sum())
      local before, state = drawn:clone(), gpu.getRNGState()
      fails(function() gpu.multinomial(drawn, weights, 2) end, "at least 2 above 0", "row 1")
      same({ before, state }, { drawn, gpu.getRNGState() })
    end
  )

  it("multinomial takes weights of any magnitude", function()
    gpu.manualSeed(1)
    for _, weight in ipairs { 5e-324, 1e308 } do
      local weights = gpu.tensor(
        { { 0, weight, weight, 0 }, { 0, 1, 1, 0 } },
        { dtype = "float64" }
      )
      local drawn = weights:multinomial(100, true)
      same({ { 2 }, { 2 } }, (drawn:min(2)))
      same({ { 3 }, { 3 } }, (drawn:max(2)))
    end
  end)

  it("multinomial draws in proportion to the weights", function()
    gpu.manualSeed(1)
    local weights, draws = gpu.tensor { 0, 1, 0, 3, 6, 0 }, 20000
    local many = weights:expand(draws, 6)
    for _, drawn in ipairs {
      weights:multinomial(draws, true),
      many:multinomial(1),
      many:multinomial(3):select(2, 1),
      many:multinomial(2, true):select(2, 2),
    } do
      local shares = drawn:double():histc(6, 0.5, 6.5) / draws
      same(weights / 10, shares, 0.015)
      same(weights:eq(0), shares:eq(0))
    end
    same(gpu.tensor({ 2, 4, 5 }):expand(draws, 3), (many:multinomial(3):sort()))
    same({ 2 }, weights:multinomial(2):size())
  end)

  it("multinomial refuses weights that it cannot draw from", function()
    for _, weights in ipairs { { 0, 0 }, { 2, -1 }, { 1, 0 / 0 }, { 1, math.huge } } do
      fails(function() gpu.multinomial(gpu.tensor(weights), 1) end, "gpu.multinomial", "weights")
    end
    fails(function() gpu.tensor({ 1, 0 }):multinomial(2) end, "at least 2 above 0")
    fails(function() gpu.ones(2):multinomial(3) end, "3 of 2 without replacement")
  end)

  it("each can be replayed", function()
    local x = gpu.ones(4)
    local mode, counts, drawn
    local step = gpu.capture(function()
      mode, counts, drawn = x:mode(), x:histc(2), x:multinomial(2, true)
    end)
    x:copy(gpu.tensor { 0, 0, 5, 0 })
    step()
    same({ { 0 }, { 3, 1 }, { 3, 3 } }, { mode, counts, drawn })
    x:zero()
    fails(function()
      step()
      gpu.synchronize()
    end, "weights", "row 1")
    same({ 0, 0 }, drawn)
  end)
end)
