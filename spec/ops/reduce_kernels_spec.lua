-- The GPU's reductions beside the CPU's, at the sizes where work is divided differently.
local gpu = require "gpu"
local support = require "spec.support"
local same = support.same

-- Groups grow from one thread to a block; then lines are cut, or softmax leaves its registers.
local SHAPES = {
  { 128, 10 },
  { 128, 512 },
  { 70000, 3 },
  { 3, 70000 },
  { 20000, 36 },
  { 2000, 300 },
  { 2001, 301 },
  { 40, 131 },
  { 70, 33001 },
}
for _, length in ipairs { 8, 64, 128, 256, 512, 2048, 4096, 8192, 16384, 32768, 65536, 262144 } do
  for _, excess in ipairs { -1, 0, 8 } do
    SHAPES[#SHAPES + 1] = { length > 4096 and 2 or excess == 0 and 260 or 33, length + excess }
  end
end

-- The matrix as rows, as rows that are not aligned, and as columns: each with its lines' dimension.
local function layouts(x)
  local rows, length = x:size(1), x:size(2)
  local shifted = x.new(rows, length + 1):narrow(2, 2, length):copy(x)
  return { { x, 2 }, { shifted, 2 }, { x:t():contiguous(), 1 } }
end

-- Returns a function that gives a result's largest error, relative to `floor` or more. Small
-- results are compared on the CPU, as launches would cost far more.
local function error_against(expected, floor, device)
  local where = expected:nElement() > 2 ^ 18 and device or "cpu"
  expected = expected:to(where):double()
  local scale = gpu.abs(expected):cmax(floor)
  return function(actual) return (actual:to(where):double() - expected):abs():cdiv(scale):max() end
end

local TOLERANCE = { float16 = 2 ^ -10, bfloat16 = 2 ^ -7, float32 = 1e-6, float64 = 1e-13 }

local EVERY_DTYPE = {
  sum = function(x, d) return x:sum(d) end,
  max = function(x, d) return (x:max(d)) end,
  argmax = function(x, d) return select(2, x:max(d)) end,
  argmin = function(x, d) return select(2, x:min(d)) end,
  cumsum = function(x, d) return x:cumsum(d) end,
}
local FLOATS = {
  var = function(x, d) return x:var(d) end,
  norm = function(x, d) return x:norm(2, d) end,
  largest = function(x, d) return x:norm(math.huge, d) end,
  softmax = function(x, d) return gpu.softmax(x, d) end,
  logSoftmax = function(x, d) return gpu.logSoftmax(x, d) end,
}

support.each_gpu("reduction kernels", function(device)
  for _, dtype in ipairs(support.dtypes) do
    local epsilon = support.epsilon[dtype]
    it("agree with the CPU on " .. dtype, function()
      gpu.manualSeed(1)
      for _, sizes in ipairs(SHAPES) do
        local x = epsilon and gpu.randn(sizes):mul(256):round():div(256):to(dtype)
          or gpu.rand(sizes):mul(256):to(dtype)
        local on_cpu, arranged = x:cpu(), layouts(x)
        for _, operations in ipairs { EVERY_DTYPE, epsilon and FLOATS } do
          for name, operation in pairs(operations) do
            local expected = operation(on_cpu, 2)
            local floor = name == "softmax" and (dtype == "float16" and 2 ^ -14 or 1e-30) or 1
            local largest_error = error_against(expected, floor, device)
            for i, layout in ipairs(arranged) do
              local actual = operation(layout[1], layout[2])
              local found = largest_error(i == 3 and actual:t() or actual)
              local label = ("%s of %dx%d, layout %d"):format(name, sizes[1], sizes[2], i)
              same(0, found, TOLERANCE[expected:dtype()] or 0, label)
            end
          end
        end
        local whole = { on_cpu:sum(), on_cpu:min(), on_cpu:dot(on_cpu), true }
        for i, layout in ipairs(arranged) do
          local y = i == 3 and layout[1]:t() or layout[1]
          same(whole, { y:sum(), y:min(), y:dot(x), y:equal(x) })
        end
        if epsilon then same(on_cpu:var(), arranged[2][1]:var(), 1e-13) end
      end
    end)
  end

  it("multiply along lines that are cut", function()
    local x = gpu.ones(3, 300000, { dtype = "float64" })
    x[{ {}, { 149990, 150009 } }], x[{ {}, -1 }] = 2, -3
    for _, layout in ipairs(layouts(x)) do
      local y, dimension = layout[1], layout[2]
      same(gpu.ones(3) * -3 * 2 ^ 20, y:prod(dimension):view(3))
      same(gpu.ones(3) * 2 ^ 20, y:cumprod(dimension):select(dimension, -2))
    end
  end)

  it("give the same bits on every run", function()
    local x = gpu.randn(2000, 3000, { dtype = "float64" }):exp()
    local function results()
      local flat = x:view(-1)
      return { flat:sum(1), flat:var(1), flat:cumsum(), gpu.softmax(flat), x:sum(1), x:cumsum(1) }
    end
    local first = results()
    for _ = 1, 5 do
      for i, result in ipairs(results()) do
        assert.is_true(first[i]:equal(result))
      end
    end
  end)
end)

support.each_gpu("reductions of billions of elements", function()
  local COUNT = 2 ^ 32 + 2 ^ 20

  support.it_with_room(COUNT, "count and find exactly", function()
    local x = gpu.empty(COUNT, { dtype = "uint8" }):fill(200)
    x[-3] = 201
    same({ 200 * COUNT + 1, 201, { COUNT - 2 } }, { x:sum(), x:max(), select(2, x:max(1)) })
    same(200 * 2 ^ 20 + 1, x:view(-1, 2 ^ 20):sum(2)[-1][1])
    same({ { 1, COUNT / 4, 1, 1 } }, select(2, x:view(-1, 4):max(1)))
    same(201, x:view(-1, 2 ^ 10):narrow(2, 2, 2 ^ 10 - 1):max())
    x:free()
  end)

  support.it_with_room(1.1 * COUNT, "stay accurate in 16 bits", function()
    local count = 2 ^ 31 + 2 ^ 20
    local x = gpu.empty(count, { dtype = "bfloat16" }):fill(3)
    x:narrow(1, 1, count / 2):fill(1)
    same({ 2 * count, 2, 1, 5 * count }, { x:sum(), x:mean(), x:var(true), x * x }, 1e-13)
    same(math.sqrt(5 * count), x:norm(), 1e-15)
    same(2 * count, x:cumsum(x)[-1], 2 ^ -8)
    same(1, x:zero():softmax()[-1] * count, 2 ^ -8)
    x:free()
  end)

  support.it_with_room(0, "stay accurate in float32", function()
    local tenth = gpu.tensor { 0.1 }
    same(tenth[1], tenth:expand(COUNT):mean(), 1e-13)
  end)
end)
