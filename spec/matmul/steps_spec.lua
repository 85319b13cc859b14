-- What a graph folds into a product's kernel gives the bits of the plain calls.
local gpu = require "gpu"
local nn = require "gpu.nn"
local products = require "spec.support.products"
local support = require "spec.support"

local function assert_same_bits(expected, actual, message)
  local function is_number(t) return gpu.eq(t, t) end
  products.assert_identical(is_number(expected), is_number(actual), message)
  local function numbers(t) return gpu.where(is_number(t), t, 0) end
  products.assert_identical(numbers(expected), numbers(actual), message)
end

--- Compares a replay with the plain calls, and returns whether a product took a step.
local function agrees(fn, message)
  local graph, first, second = gpu.capture(fn)
  graph()
  local plain = { fn() }
  for i, result in ipairs { first, second } do
    assert_same_bits(plain[i], result, message .. "\n" .. tostring(graph))
  end
  local has_step = tostring(graph):find("matmul+", 1, true) ~= nil
  graph:free()
  return has_step
end

local function gelu_tanh(x) return nn.gelu(x, "tanh") end

-- Each gets a function that makes the product, and another matrix of its size.
local steps = {
  function(product, other) return product() + other end,
  function(product, other) return other:clone():add(product()) end,
  function(product, other) return product():cmul(other) end,
}
for _, activation in ipairs { nn.relu, nn.gelu, gelu_tanh, nn.silu } do
  steps[#steps + 1] = function(product) return activation(product()) end
  steps[#steps + 1] = function(product)
    local before = product()
    return activation(before), before
  end
end

support.each_gpu("A product in a graph", function()
  before_each(function() gpu.manualSeed(11) end)
  local is_hopper = gpu.matmulKernel(gpu.empty(2048, 2048), gpu.empty(2048, 2048)) == "split"

  for _, shape in ipairs {
    { 3, 776, 1544, "bfloat16" }, -- gemv
    { 1, 1000, 520 },
    { 100, 68, 200 }, -- lean
    { 500, 510, 520 }, -- wide
    { 9001, 702, 41 }, -- shallow
    { 1409, 1534, 2027 }, -- split
  } do
    local m, n, k, dtype = shape[1], shape[2], shape[3], shape[4] or "float32"
    it(("of %d×%d×%d takes the step that follows it"):format(m, n, k), function()
      local a, b = gpu.randn(m, k):div(math.sqrt(k)):to(dtype), gpu.randn(n, k):to(dtype):t()
      local bias, other = gpu.randn(n):to(dtype), gpu.randn(m, n):to(dtype)
      -- These entries are left out by the tensor cores' kernels, and redone.
      if m > 8 then
        a[m][1], a[1][2] = 1 / 0, 1e12
        b:sub(2, 2, 1, 30):zero()
      end
      local function product() return gpu.addmm(bias, a, b) end
      for i, step in ipairs(steps) do
        local label = products.label(a, b, "step " .. i)
        local has_step = agrees(function() return step(product, other) end, label)
        if is_hopper and i == 1 then assert.is_true(has_step, label) end
      end
    end)
  end

  it("takes the gradient of an activation", function()
    for _, rows in ipairs { 96, 2048 } do
      local x, w = gpu.randn(rows, rows / 2), gpu.randn(rows / 2, rows / 2)
      for _, activation in ipairs { nn.relu, nn.gelu, gelu_tanh, nn.silu } do
        local gradient = gpu.grad(function(input) return (activation(input) * w):pow(2):sum() end)
        agrees(function() return (gradient(x)) end, products.label(x, w))
      end
    end
  end)

  it("shares a packed operand with others, either way round", function()
    local g, w, x = gpu.randn(2100, 1601), gpu.randn(1601, 1500), gpu.randn(2100, 1400)
    local v = w:clone():neg()
    agrees(function() return g * w, g:t() * x end, "turned")
    agrees(function() return g * w, g * v end, "twice")
    agrees(function() return g * w, g:neg():neg() * w end, "changed")
  end)
end)
