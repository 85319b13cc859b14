local gpu = require "gpu"
local nn = require "gpu.nn"
local simulator = require "spec.support.simulator"
local support = require "spec.support"

local SAME = { padding = 1 }

-- Small whole numbers, so that every sum is exact in any order.
local function whole(...) return gpu.rand(...):mul(3):floor():csub(1):to "bfloat16" end

support.each_device("recorded 16-bit convolutions", function()
  before_each(function() gpu.manualSeed(1) end)

  it("give the plain calls' results, whatever is done between them", function()
    local x, w, point = whole(2, 8, 4, 6), whole(8, 8, 3, 3), whole(8, 8, 1, 1)
    local bias, image, kept = whole(8), whole(1, 8, 4, 6), gpu.zeros(2, 8, 4, 6):to "bfloat16"
    local function convolve(input) return nn.conv2d(input, w, nil, SAME):clamp(-2, 2) end
    for name, between in pairs {
      nothing = function(y) return y end,
      ["a pointwise one with a bias"] = function(y) return nn.conv2d(y, point, bias) end,
      ["a sum in place"] = function(y) return y:add(x):add(y) end,
      ["a mask and casts"] = function(y) return y:float():cmul(y:gt(0)):to "bfloat16" end,
      ["one image for all"] = function(y) return y + image end,
      ["one number"] = function(y) return y:cmul(bias:narrow(1, 2, 1):add(0)) end,
      ["a write to a part"] = function(y) return y:narrow(2, 2, 3):fill(1) and y end,
      ["a part"] = function(y) return y:narrow(1, 2, 1) end,
      ["another shape"] = function(y) return y + convolve(y:view(4, 8, 2, 6)):viewAs(y) end,
      ["a change of the weights"] = function(y) return w:neg() and y end,
      pooling = function(y) return nn.maxPool2d(y, 2) end,
      ["a tensor that outlives it"] = function(y) return kept:copy(y) end,
      ["a gradient"] = function(y)
        local function loss(pair) return nn.conv2d(pair[1], pair[2], bias, SAME):cmul(x):sum() end
        local grads = gpu.grad(loss) { y, w }
        return nn.conv2d(grads[1]:clamp(-2, 2), grads[2]:clamp(-2, 2), nil, SAME)
      end,
    } do
      local function run() return convolve(between(convolve(x))), kept:clone() end
      local weights = w:clone()
      local graph, y, copy = gpu.capture(run)
      graph()
      w:copy(weights)
      local expected, expected_copy = run()
      assert.is_true(y:isContiguous() and y:equal(expected) and copy:equal(expected_copy), name)
    end
  end)

  it("train residual blocks as the plain calls do, to within rounding", function()
    local function unit(size)
      return nn.Sequential {
        nn.Conv2d(24, 24, size, { padding = "same", bias = false }),
        nn.BatchNorm(24),
      }
    end
    local model = { unit(3), unit(1), unit(3), nn.GroupNorm(3, 24) }
    local x, g = gpu.randn(4, 24, 5, 7), gpu.randn(4, 24, 5, 7)
    local gradient = gpu.grad(function(m)
      local y = nn.relu(m[1](x))
      y = nn.relu(m[3](nn.relu(m[2](y))) + y)
      return gpu.cmul(m[4](y), g):sum()
    end)
    local function run() return nn.state((gpu.autocast("float16", gradient, model))) end
    local graph, grads = gpu.capture(run)
    graph()
    for name, expected in pairs(run()) do
      assert.is_true((grads[name] - expected):norm() < 0.05 * expected:norm(), name)
    end
  end)
end)

simulator.describe("recorded 16-bit convolutions", function()
  it("transpose the images only at the two ends", function()
    local names = simulator.machine():call(function(module)
      module.use(1)
      local layers, options = require "gpu.nn", { dtype = "bfloat16" }
      local x, w = module.empty(4, 16, 7, 7, options), module.empty(16, 16, 1, 1, options)
      local norm, found = layers.BatchNorm(16), {}
      local graph, y = module.capture(
        function() return layers.conv2d(layers.relu(norm(layers.conv2d(x, w))), w) end
      )
      for i, step in ipairs(graph:info().steps) do
        found[i] = step.name
      end
      return y and table.concat(found, " ")
    end)
    assert.equal("copy convolution channel_norm+relu convolution copy", names)
  end)
end)
