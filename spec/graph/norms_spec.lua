local gpu = require "gpu"
local nn = require "gpu.nn"
local simulator = require "spec.support.simulator"
local support = require "spec.support"

local internal = require("gpu.native").internal

local SIZES = { 3, 5, 4, 6 }

local function norm(x) return internal.channelNorm(x, nil, nil, 1e-5, 0, false) end

local function backward(x, g, statistics)
  return internal.channelNormBackward(x, nil, nil, g, statistics, 0, false)
end

--- Asserts that a replay leaves the plain calls' bits in the results and the arguments, and returns
--- the names of the steps that do a norm.
local function folded(fn, dtype, sizes)
  local plain, recorded = {}, {}
  for i = 1, 4 do
    plain[i] = gpu.randn(sizes or SIZES):to(dtype or "float32")
    recorded[i] = plain[i]:clone()
  end
  local graph, results = gpu.capture(function() return { fn(support.unpack(recorded)) } end)
  graph()
  for i, expected in ipairs { fn(support.unpack(plain)) } do
    assert.is_true(expected:bytes() == results[i]:bytes(), "result " .. i)
  end
  for i, expected in ipairs(plain) do
    assert.is_true(expected:bytes() == recorded[i]:bytes(), "argument " .. i)
  end
  local names = {}
  for _, step in ipairs(graph:info().steps) do
    names[#names + 1] = step.name:find "channel_norm" and step.name:gsub("channel_", "") or nil
  end
  return table.concat(names, " ")
end

local function block(x, shortcut, g, other)
  local y, statistics = norm(x)
  y = nn.relu(shortcut + y)
  g = gpu.reluGradient(g + other, y)
  return y, g, backward(x, g, statistics)
end

support.each_device("a recorded batch norm", function(device)
  -- Of the GPUs only Hopper folds.
  local folds = device.kind == "cpu"
    or gpu.matmulKernel(gpu.empty(512, 512), gpu.empty(512, 512)) == "wide"
  local function expect(names, ...)
    local found = folded(...)
    if folds then assert.equal(names, found) end
  end

  it("does a residual block's sum and ReLU, and their gradients", function()
    local large = device.kind == "cpu" and SIZES or { 40, 16, 100, 100 }
    for _, dtype in ipairs { "float32", "bfloat16", "float16" } do
      for _, sizes in ipairs { { 3, 5, 7, 7 }, { 3, 5, 2, 6 }, large } do
        expect("norm+add+relu add+reluGradient+norm", block, dtype, sizes)
        expect("norm+relu reluGradient+norm", function(x, g)
          local y, statistics = norm(x)
          return backward(x, gpu.reluGradient(g, nn.relu(y)), statistics)
        end, dtype, sizes)
      end
    end
  end)

  it(
    "does so with the channels last",
    function() expect("norm+add+relu add+reluGradient+norm", block, "bfloat16", { 301, 24 }) end
  )

  it("does them in place", function()
    expect("norm+add+relu", function(x, shortcut) shortcut:add((norm(x))):relu() end)
    expect("norm reluGradient+norm", function(x, y, g)
      local _, statistics = norm(x)
      return backward(x, g:reluGradient(y), statistics)
    end)
    expect("norm add+reluGradient+norm", function(x, y, g, other)
      local _, statistics = norm(x)
      return backward(x, gpu.reluGradient((g * 2):add(other), y), statistics)
    end)
  end)

  it("leaves alone a value that is read elsewhere, or overwritten meanwhile", function()
    expect("norm", function(x)
      local y = norm(x)
      return y, nn.relu(y)
    end)
    expect("norm", function(x, shortcut)
      local y = norm(x)
      return y + shortcut:cmul(x:zero())
    end)
    expect("norm", function(x)
      local y = norm(x)
      return y + y
    end)
    expect("norm", function(x) x:relu((norm(x))) end)
    expect("norm", function(x, other) return gpu.add(norm(x), 2, other) end)
    expect("norm reluGradient+norm", function(x, y, g, other)
      local sum, _, statistics = g + other, norm(x)
      return sum, backward(x, gpu.reluGradient(sum, y), statistics)
    end)
    expect("norm norm", function(x, y, g)
      local masked, _, statistics = gpu.reluGradient(g, y), norm(x)
      return backward(masked, masked, statistics)
    end)
  end)
end)

simulator.describe("a recorded layer norm", function()
  it("does not take over the widening of a gradient that it also adds", function()
    local steps = simulator.machine():call(function(module)
      module.use(1)
      local layer_norm = require("gpu.nn").layerNorm
      local x, weights = module.empty(70, 64), module.empty(70, 64, { dtype = "bfloat16" })
      local gradient = module.grad(
        function(y) return (y + layer_norm(y)):to("bfloat16"):cmul(weights):sum() end
      )
      local graph, result = module.capture(function() return (gradient(x)) end)
      return result and tostring(graph)
    end)
    assert.matches(" row_norm+add\n", steps .. "\n", 1, true)
  end)
end)
