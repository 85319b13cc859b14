local gpu = require "gpu"
local nn = require "gpu.nn"
local support = require "spec.support"

local function by_definition(x, options)
  local out, size = x:totable(), x:size(4)
  for _, heads in ipairs(out) do
    for _, rows in ipairs(heads) do
      for position, row in ipairs(rows) do
        for pair = 1, size / 2 do
          local frequency = (options.base or 10000) ^ (-2 * (pair - 1) / size)
          local angle = ((options.offset or 0) + position - 1) * frequency
          local i, j = pair, pair + size / 2
          if options.interleaved then
            i, j = 2 * pair - 1, 2 * pair
          end
          local cos, sin = math.cos(angle), math.sin(angle)
          row[i], row[j] = row[i] * cos - row[j] * sin, row[j] * cos + row[i] * sin
        end
      end
    end
  end
  return out
end

local OPTIONS = { {}, { offset = 1000000, base = 500000 }, { offset = 3, interleaved = true } }

support.each_device("nn.rotary", function()
  before_each(function() gpu.manualSeed(1) end)

  for _, dtype in ipairs(support.floats) do
    it("follows the definition in " .. dtype, function()
      for _, x in ipairs {
        gpu.randn(2, 5, 3, 6, { dtype = dtype }),
        gpu.randn(2, 3, 2, 9, 4, { dtype = dtype }):permute(3, 1, 4, 2, 5)[2],
        gpu.randn(1, 1, 262, 2, { dtype = dtype }):transpose(3, 4),
      } do
        for _, options in ipairs(OPTIONS) do
          local tolerance = math.max(4 * support.epsilon[dtype], 1e-8)
          support.same(by_definition(x, options), nn.rotary(x, options), tolerance)
        end
      end
    end)
  end

  it("has the inverse rotation for its gradient", function()
    local x, g = gpu.randn(2, 3, 4, 6), gpu.randn(2, 3, 4, 6)
    for _, options in ipairs(OPTIONS) do
      local gradient = gpu.grad(function(y) return nn.rotary(y, options):dot(g) end)(x)
      support.same(g, nn.rotary(gradient, options), 1e-6)
    end
  end)

  it("reads an offset that is a tensor at each replay", function()
    local x, offset = gpu.randn(1, 2, 3, 8), gpu.zeros(1, { dtype = "int64" })
    local replay, out = gpu.capture(nn.rotary, x, { offset = offset })
    offset:fill(77)
    replay()
    support.same(nn.rotary(x, { offset = 77 }), out)
  end)

  it("names what is wrong", function()
    local x = gpu.zeros(1, 2, 3, 4)
    support.fails(function() nn.rotary(x:narrow(4, 1, 3)) end, "nn.rotary: ", "1x2x3x3", "even")
    support.fails(function() nn.rotary(x[1]) end, "batch x heads x length x size")
    support.fails(function() nn.rotary(x, { offset = x }) end, "option 'offset'")
    support.fails(function() nn.rotary(x, { base = 0 }) end, "option 'base'")
    local gradient = gpu.grad(function(offset) return nn.rotary(x, { offset = offset }):sum() end)
    support.fails(function() gradient(gpu.ones(1)) end, "option 'offset' has no gradient")
  end)
end)
