local gpu = require "gpu"
local nn = require "gpu.nn"
local support = require "spec.support"
local fails, same = support.fails, support.same

local MIB = 2 ^ 20

local function names(graph)
  local found = {}
  for i, step in ipairs(graph:info().steps) do
    found[i] = step.name
  end
  return table.concat(found, " ")
end

--- Asserts that a replay gives the plain calls' bits, and returns the graph.
local function agreeing(fn, ...)
  local graph, result = gpu.capture(fn, ...)
  graph()
  assert.is_true(fn(...):bytes() == result:bytes(), tostring(graph))
  return graph
end

support.each_device("fusion", function()
  it("makes one launch of a chain with casts and broadcasts, and holds nothing", function()
    local x, row = gpu.randn(300, 64):to "bfloat16", gpu.randn(64)
    local graph = agreeing(function() return gpu.tanh((x:to "float32" + row) * 3):to "float16" end)
    assert.equal("float32+add+mul+tanh+float16", names(graph))
    local info = graph:info()
    assert.same(
      { 5, 1, 5, 1, 0 },
      { info.operations, info.launches, info.fused, info.fusions, info.bytes }
    )
    assert.equal(300 * 64 * 2, info.resultBytes)
    assert.matches(
      "5 operations in 1 launch\n  5 fused into 1, 0 dropped; 0 B of temp",
      tostring(graph)
    )
    graph:free()
    assert.equal("gpu.Graph (freed)", tostring(graph))
  end)

  it("rounds a product before the sum that follows, as the plain calls do", function()
    local a, b, c = gpu.randn(5001), gpu.randn(5001), gpu.randn(5001)
    assert.equal("mul+add", names(agreeing(function() return gpu.cmul(a, b):add(c) end)))
  end)

  it("gives every operation's bits, in each kind of dtype", function()
    local unary = "neg sign abs cinv sqrt rsqrt exp expm1 log log1p sigmoid erf sin cos tan asin "
      .. "acos atan sinh cosh tanh floor ceil round trunc frac"
    for _, dtype in ipairs { "float32", "bfloat16", "float64" } do
      local x, y = gpu.rand(1003):to(dtype), gpu.rand(1003):add(0.5):to(dtype)
      local function all()
        local rows = {}
        for name in unary:gmatch "%S+" do
          rows[#rows + 1] = gpu[name](x):cmul(y)
        end
        for name in ("cdiv fmod remainder cpow atan2 cmax clshift"):gmatch "%S+" do
          rows[#rows + 1] = gpu[name](x, y):add(y)
        end
        for _, row in ipairs {
          nn.gelu(x),
          nn.gelu(x, "tanh"),
          nn.silu(x),
          nn.softplus(x),
          x ^ 2.7,
          x ^ 0.5,
          gpu.lerp(x, y, 0.3),
        } do
          rows[#rows + 1] = row:csub(y)
        end
        return gpu.cat(rows, 1)
      end
      assert.is_true(agreeing(all):info().fused >= 60)
    end
    for _, dtype in ipairs(support.integers) do
      local x = gpu.range(0, 250):to(dtype)
      local graph = agreeing(
        function() return (x * 77):add(x):cbitxor(x):lshift(3):div(7):neg() end
      )
      assert.equal(1, graph:info().launches)
    end
  end)

  it("is right for large tensors in any layout", function()
    local x, channels = gpu.randn(6, 40, 55, 55), gpu.randn(1, 40, 1, 1)
    local long = gpu.randn(5000003)
    for _, fn in ipairs {
      function() return gpu.cmul(x, channels):add(channels):relu() end,
      function() return gpu.abs(long):add(1) end,
      function() return gpu.abs(long:narrow(1, 2, 5000000)):add(1) end,
      function() return gpu.abs(x:transpose(2, 4)):add(1):neg() end,
      function() return x:flip(4):add(x):neg() end,
    } do
      assert.is_true(agreeing(fn):info().fusions > 0)
    end
  end)

  it("joins work on interleaved slices, and keeps apart work on overlapping ones", function()
    local source = gpu.randn(7, 12)
    local function gates(second)
      local all = source * source:t() * source
      all:narrow(2, 1, 4):sigmoid()
      all:narrow(2, second, 4):tanh()
      return all
    end
    assert.matches("sigmoid+tanh", names(agreeing(gates, 5)), 1, true)
    assert.matches("sigmoid tanh", names(agreeing(gates, 4)), 1, true)
  end)

  it("keeps the error of an operation whose result is unused", function()
    local x = gpu.zeros(4, { dtype = "int32" })
    local graph = gpu.capture(function() gpu.cdiv(x + 1, x):add(1) end)
    fails(function()
      graph()
      gpu.synchronize()
    end, "by 0")
  end)

  it("drops work that nobody can see", function()
    local x, y = gpu.randn(8, 8), gpu.zeros(8, 8)
    local graph = gpu.capture(function()
      local _ = (x * x):sort(1)
      y:fill(3)
      y:cumsum(x, 1)
      y:copy(x)
    end)
    assert.equal("copy", names(graph))
    graph()
    same(x, y)
  end)

  it(
    "gives a product its activation or its residual, and keeps a product that is needed",
    function()
      local x, w = gpu.randn(8, 64), gpu.randn(64, 64)
      for _, fn in ipairs {
        function() return nn.relu(x * w) end,
        function() return x + x * w end,
        function() return x:clone():add(x * w) end,
        function()
          local before = x * w
          return gpu.cat({ nn.relu(before), before }, 1)
        end,
      } do
        local graph = agreeing(fn)
        if gpu.current().kind == "cpu" then assert.matches("matmul+", names(graph), 1, true) end
      end
    end
  )

  it("gives a norm its conversions under autocast, and the sum of two gradients", function()
    local x, blocks = gpu.randn(70, 64), {}
    for i = 1, 3 do
      blocks[i] =
        { norm = i == 2 and nn.RMSNorm(64) or nn.LayerNorm(64), dense = nn.Linear(64, 64) }
    end
    local gradient = gpu.grad(function(model)
      return gpu.autocast("bfloat16", function()
        local y = x
        for _, block in ipairs(model) do
          y = y + block.dense(block.norm(y))
        end
        return gpu.cmul(y, y):sum()
      end)
    end)
    local graph = agreeing(function()
      local first = gradient(blocks)[1]
      return gpu.cat({ first.norm.weight, first.dense.weight:view(-1) }, 1)
    end)
    if gpu.current().kind == "cpu" then return end
    assert.matches("row_norm+bfloat16", names(graph), 1, true)
    assert.matches("float32+row_norm+add+bfloat16", names(graph), 1, true)
  end)

  it("keeps a widened gradient that a norm also adds to its result", function()
    local x, weights = gpu.randn(70, 64), gpu.randn(70, 64):to "bfloat16"
    local gradient = gpu.grad(
      function(y) return gpu.cmul((y + nn.layerNorm(y)):to "bfloat16", weights):sum() end
    )
    agreeing(function() return (gradient(x)) end)
  end)

  it("gives the same products when they share an operand, which may change between them", function()
    local side = gpu.current().kind == "cpu" and 24 or 2304
    local x, u, v = gpu.randn(side, side), gpu.randn(side, side), gpu.randn(side, side)
    agreeing(function()
      local y = x + 1
      local products = { y * u, y * v, y:t() * u, v * y }
      y:narrow(1, 2, 1):mul(3)
      products[5] = y * u
      return gpu.cat(products, 1)
    end)
  end)
end)

support.each_device("a graph's memory", function(device)
  it("is what is live at once, also while recording", function()
    local x = gpu.ones(512, 512)
    local function chain()
      local y = x
      for _ = 1, 100 do
        y = (y + x):t():contiguous()
      end
      return y
    end
    support.with_limit(device, 4 * MIB, function()
      local graph, result = gpu.capture(chain)
      assert.is_true(graph:info().bytes <= 2 * MIB)
      graph()
      assert.equal(101, result:min())
    end)
  end)

  it("has an activation or its input for the backward pass, not both", function()
    local x, layers = gpu.randn(2 ^ 16, 16), {}
    for i = 1, 8 do
      layers[i] = gpu.randn(16, 16):div(4)
    end
    local gradient = gpu.grad(function(weights)
      local y = x
      for _, weight in ipairs(weights) do
        y = nn.softplus(y * weight)
      end
      return y:sum()
    end)
    local graph = agreeing(function() return gpu.cat((gradient(layers)), 1) end)
    assert.is_true(graph:info().bytes < 14 * 4 * MIB)
  end)

  it("is an error if it does not fit, after which the device works", function()
    local kept
    support.with_limit(device, MIB, function()
      fails(function()
        gpu.capture(function() kept = gpu.ones(MIB) end)
      end, "gpu.capture: out of memory")
      fails(function() kept:add(1) end, "has no memory")
      fails(function() gpu.capture(kept.add, kept, 1) end, "has no memory")
      fails(function() gpu.capture(gpu.empty, 2 ^ 50) end, "out of memory")
      same({ 1 }, gpu.ones(1))
    end)
  end)

  it("is given to tensors that outlive a failed capture", function()
    local kept
    fails(function()
      gpu.capture(function()
        kept = gpu.ones(3)
        error "stop"
      end)
    end, "stop")
    same({ 2, 2, 2 }, kept:fill(2))
  end)

  it("keeps an address that was handed out while recording", function()
    local address
    local graph, result = gpu.capture(function()
      local x = gpu.ones(5):add(1)
      address = x:pointer()
      return x:mul(3)
    end)
    graph()
    assert.equal(address, result:pointer())
    same({ 6, 6, 6, 6, 6 }, result)
  end)

  it("serves many branches that run side by side", function()
    local x, w = gpu.randn(96, 96), gpu.randn(96, 96):div(10)
    local function branching()
      local y, sums = x, {}
      for i = 1, 60 do
        y = (y * w):tanh():add(x)
        sums[i] = ((y:t() * y):abs() * w):sum(1)
      end
      return gpu.cat(sums, 1)
    end
    local graph, result = gpu.capture(branching)
    local expected = branching():bytes()
    for _ = 1, 10 do
      graph()
      assert.is_true(expected == result:bytes())
    end
    assert.is_true(graph:info().bytes < 40 * 96 * 96 * 4)
  end)
end)
