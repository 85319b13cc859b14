-- The fused operations against the same mathematics composed in float64, at sizes and layouts that
-- take each path of the kernels.
local gpu = require "gpu"
local internal = require("gpu.native").internal
local support = require "spec.support"

local TOLERANCE = { float64 = 1e-12, float32 = 4e-6, float16 = 1.5e-3, bfloat16 = 1e-2 }

local function wide(tensor) return tensor:to("cpu", "float64"):clone() end

local function close(expected, actual, dtype, label)
  local error = (wide(actual):view(-1) - expected:contiguous():view(-1)):abs():max()
  local bound = TOLERANCE[dtype] * math.max(gpu.abs(expected):max(), 1e-3)
  assert(error <= bound, ("%s in %s is off by %g, over %g"):format(label, dtype, error, bound))
end

local function sums_of(dtype) return dtype == "float64" and dtype or "float32" end

-- With `skip` 1, it starts off a 16-byte boundary.
local function drawn(sizes, dtype, skip)
  local values = gpu.randn(sizes, { dtype = dtype })
  return values
    .new(values:nElement() + 1)
    :narrow(1, 1 + (skip or 0), values:nElement())
    :view(sizes)
    :copy(values)
end

-- The output, the input's gradient, and the terms of the weight's.
local function reference(x, weight, bias, gradient, mean_of, centered)
  local deviations = centered and x - mean_of(x) or x
  local inverse = (mean_of(gpu.cmul(deviations, deviations)) + 1e-5):rsqrt()
  local normalized, slope = gpu.cmul(deviations, inverse), gpu.cmul(gradient, weight)
  local moved = gpu.cmul(normalized, mean_of(gpu.cmul(slope, normalized)))
  if centered then moved:add(mean_of(slope)) end
  return gpu.cmul(normalized, weight):add(bias),
    (slope - moved):cmul(inverse),
    gpu.cmul(gradient, normalized)
end

support.each_device("a fused", function()
  before_each(function() gpu.manualSeed(1) end)

  it("norm of rows is right both ways", function()
    for case, sizes in ipairs {
      { 1, 5 },
      { 7, 12 },
      { 130, 768 },
      { 5, 4100 },
      { 6, 1031 },
      { 9, 4104 },
      { 8301, 264 },
      { 17001, 8 },
    } do
      for nth, dtype in ipairs(support.floats) do
        local centered, skip = (case + nth) % 3 > 0, (case + nth) % 5 == 0 and 1 or 0
        local x, gradient = drawn(sizes, dtype, skip):add(2), drawn(sizes, dtype)
        local weight, bias =
          drawn({ sizes[2] }, case % 2 == 0 and dtype or sums_of(dtype)), drawn({ sizes[2] }, dtype)
        local y, dx, products = reference(
          wide(x),
          wide(weight),
          wide(bias),
          wide(gradient),
          function(t) return t:mean(2):expandAs(t) end,
          centered
        )
        local label = table.concat(sizes, "x")
        local output, statistics = internal.rowNorm(x, weight, bias, 1e-5, centered)
        close(y, output, dtype, label)
        local of_x, of_weight, of_bias =
          internal.rowNormBackward(x, weight, bias, gradient, statistics, centered)
        close(dx, of_x, dtype, label .. " input")
        close(products:sum(1), of_weight, sums_of(dtype), label .. " weight")
        close(wide(gradient):sum(1), of_bias, sums_of(dtype), label .. " bias")
      end
    end
  end)

  it("norm of channels is right both ways, in either layout", function()
    for case, shape in ipairs {
      { 9, 6, 1, 0 },
      { 3, 8, 16, 0 },
      { 2, 12, 49, 3 },
      { 3, 4, 2500, 0 },
      { 2, 3, 1027, 1 },
      { 2, 140, 70, 7 },
      { 5, 35, 9, 0 },
      { 3, 136, 201, 0 },
      { 7, 9, 196, 0 },
      { 3, 2, 4001, 0 },
    } do
      local samples, channels, places, groups = support.unpack(shape)
      local function mean_of(t)
        if groups == 0 then return t:mean(3):mean(1):expandAs(t) end
        local grouped = t:contiguous():view(samples, groups, -1)
        return grouped:mean(3):expandAs(grouped):contiguous():viewAs(t)
      end
      for nth, dtype in ipairs(support.floats) do
        for layout = 1, 2 do
          local skip = (case + nth) % 5 == 0 and 1 or 0
          local x = layout == 1 and drawn({ samples, channels, places }, dtype, skip)
            or drawn({ samples, places, channels }, dtype, skip):transpose(2, 3)
          local gradient = drawn({ samples, channels, places }, dtype)
          local weight, bias = drawn({ channels }, sums_of(dtype)), drawn({ channels }, dtype)
          local y, dx, products = reference(
            wide(x:add(2)),
            wide(weight):view(1, -1, 1),
            wide(bias):view(1, -1, 1),
            wide(gradient),
            mean_of,
            true
          )
          local label = table.concat(shape, " ") .. " layout " .. layout
          local output, statistics = internal.channelNorm(x, weight, bias, 1e-5, groups, false)
          close(y, output, dtype, label)
          if places > 1 then assert.same(x:stride(), output:stride()) end
          local of_x, of_weight, of_bias =
            internal.channelNormBackward(x, weight, bias, gradient, statistics, groups, false)
          close(dx, of_x, dtype, label .. " input")
          close(products:sum(3):sum(1), of_weight, sums_of(dtype), label .. " weight")
          close(wide(gradient):sum(3):sum(1), of_bias, sums_of(dtype), label .. " bias")
        end
      end
    end
  end)

  it("batch norm is right for channels that are larger than a GPU's shared memory", function()
    local places = gpu.empty():device().kind == "cpu" and 100 or 100000
    for nth, dtype in ipairs { "float32", "bfloat16", "float16" } do
      local sizes = { 9, 16, places + 4 * (nth % 2) + (nth == 3 and 1 or 0) }
      local x, gradient = gpu.randn(sizes):add(2):to(dtype), gpu.randn(sizes):to(dtype)
      local function both_ways(input, g)
        local y, statistics = internal.channelNorm(input, nil, nil, 1e-5, 0, false)
        return { y, (internal.channelNormBackward(input, nil, nil, g, statistics, 0, false)) }
      end
      local exact = both_ways(x:double(), gradient:double())
      for i, actual in ipairs(both_ways(x, gradient)) do
        local worst = (actual:double() - exact[i]):abs():max()
        assert.is_true(worst < 16 * support.epsilon[dtype], dtype)
      end
    end
  end)

  it("norm keeps its digits far from 0", function()
    local x = gpu.randn(4, 4, 3000):add(1000)
    for _, y in ipairs {
      (internal.rowNorm(x, nil, nil, 0, true)),
      (internal.channelNorm(x, nil, nil, 0, 0, false)),
    } do
      support.same({ 0, 1 }, { wide(y):mean(), wide(y):pow(2):mean() }, 2e-4)
    end
  end)

  it("cross-entropy is right both ways", function()
    for case, sizes in ipairs { { 2, 2 }, { 1500, 10 }, { 37, 65 }, { 9, 1001 }, { 5, 20011 } } do
      for nth, dtype in ipairs(support.floats) do
        local rows, classes = sizes[1], sizes[2]
        local logits = drawn(sizes, dtype, (case + nth) % 5 == 0 and 1 or 0):mul(3)
        local targets = gpu.empty(rows, { dtype = nth == 2 and "int32" or "int64" }):random(classes)
        local weight = (case + nth) % 2 == 0
            and gpu.rand(classes, { dtype = sums_of(dtype) }):add(0.5)
          or nil
        local smoothing = (case + nth) % 3 == 0 and 0.2 or 0
        local wanted = wide(logits)
          :fill(smoothing / classes)
          :scatter(2, targets:cpu():view(-1, 1), 1 - smoothing + smoothing / classes)
        local weights = weight and wide(weight) or wanted.new(classes):fill(1)
        local total = weights:index(1, targets:cpu()):narrow(1, 2, rows - 1):sum()
        targets[1] = -100
        wanted:cmul(weights):div(total)[1]:zero()
        local loss, statistics = internal.crossEntropy(logits, targets, weight, smoothing, -100)
        local label = table.concat(sizes, "x")
        close(
          wide(logits):logSoftmax():cmul(wanted):view(-1):sum(1):neg(),
          loss,
          sums_of(dtype),
          label
        )
        local gradient = internal.crossEntropyBackward(
          logits,
          targets,
          weight,
          smoothing,
          -100,
          loss.new { 300 },
          statistics
        )
        close(
          wide(logits):softmax():cmul(wanted:sum(2)):csub(wanted):mul(300),
          gradient,
          dtype,
          label .. " logits"
        )
      end
    end
  end)

  it("activation's gradient is its slope", function()
    local x, step = gpu.linspace(-6.05, 6, 50, { dtype = "float64" }), 1e-6
    for _, name in ipairs { "gelu", "geluTanh", "silu", "softplus", "leakyRelu" } do
      local extra = name == "leakyRelu" and { 0.1 } or {}
      local slope = (
        gpu[name](x + step, support.unpack(extra)) - gpu[name](x - step, support.unpack(extra))
      ) / step
      support.same(
        slope,
        gpu[name .. "Gradient"](x:clone():fill(2), x, support.unpack(extra)),
        1e-8,
        name
      )
      support.same(
        gpu[name](x, support.unpack(extra)),
        gpu[name](x:float(), support.unpack(extra)),
        1e-6,
        name
      )
    end
    -- PyTorch's values.
    support.same(
      { 0.8413447460685429, 0.8411919906082768, 0.7310585786300049, 1.3132616875182228, 1000, 0 },
      {
        gpu.gelu(1),
        gpu.geluTanh(1),
        gpu.silu(1),
        gpu.softplus(1),
        gpu.softplus(1000),
        gpu.silu(-1000),
      },
      1e-15
    )
  end)
end)
