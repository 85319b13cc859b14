-- The layers' arithmetic, without Torch7: values against formulas, gradients against differences.
local activations = require "gpu.torch.layers.activations"
local cells = require "gpu.torch.layers.cells"
local criteria = require "gpu.torch.layers.criteria"
local gpu = require "gpu"
local support = require "spec.support"
local BatchNormalization = require("gpu.torch.layers.normalization").BatchNormalization
local LookupTable = require("gpu.torch.layers.lookup").LookupTable

local DOUBLE, LONG = { dtype = "float64" }, { dtype = "int64" }

local function T(values) return gpu.tensor(values, DOUBLE) end
local function blank() return gpu.empty(DOUBLE) end
local function noise(...) return blank():randn(...) end

-- The slope of `loss()` along each element of `tensor`.
local function differences(tensor, loss)
  local step, flat, slopes = 1e-6, tensor:view(-1), {}
  for i, value in ipairs(flat:totable()) do
    flat[i] = value + step
    local above = loss()
    flat[i] = value - step
    slopes[i] = (above - loss()) / (2 * step)
    flat[i] = value
  end
  return T(slopes):viewAs(tensor)
end

local POINTWISE = {
  { "Threshold", { 0.25, -2 }, function(x) return x > 0.25 and x or -2 end, inPlace = true },
  { "LeakyReLU", { 0.1 }, function(x) return x > 0 and x or 0.1 * x end, inPlace = true },
  {
    "ELU",
    { 0.7 },
    function(x) return x > 0 and x or 0.7 * (math.exp(x) - 1) end,
    inPlace = true,
    output = true,
  },
  { "Tanh", {}, function(x) return 1 - 2 / (math.exp(2 * x) + 1) end, output = true },
  { "Sigmoid", {}, function(x) return 1 / (1 + math.exp(-x)) end, output = true },
  {
    "SoftPlus",
    { 2, 20 },
    function(x) return math.log(1 + math.exp(2 * x)) / 2 end,
    output = true,
  },
  { "HardTanh", { -1, 1 }, function(x) return math.max(-1, math.min(x, 1)) end, inPlace = true },
  { "LogSigmoid", {}, function(x) return -math.log(1 + math.exp(-x)) end },
  { "Abs", {}, math.abs },
  { "Square", {}, function(x) return x * x end },
  { "Sqrt", { 13 }, function(x) return math.sqrt(x + 13) end, output = true },
}

local function run(case, input, gradOutput, inPlace)
  local layer, output, gradInput = activations[case[1]], blank(), blank()
  local settings = { support.unpack(case[2]) }
  settings[#settings + 1] = inPlace
  layer.updateOutput(input, output, support.unpack(settings))
  if not gradOutput then return output end
  if case.output then table.insert(settings, 1, output) end
  layer.updateGradInput(input, gradOutput, gradInput, support.unpack(settings))
  return output, gradInput
end

local function check_gradient(case, input)
  local gradOutput = noise(input:size())
  local expected = differences(input, function() return run(case, input):dot(gradOutput) end)
  support.same(expected, select(2, run(case, input, gradOutput)), 1e-7)
end

support.each_device("Torch7's layers", function()
  before_each(function() gpu.manualSeed(7) end)
  after_each(jit and jit.flush or collectgarbage) -- a trace keeps the closures that it calls

  for _, case in ipairs(POINTWISE) do
    it(case[1] .. " has the right values and gradient", function()
      local input = T { { -12, -1.5, -0.1 }, { 0.1, 2, 15 } }
      support.same(input:clone():apply(case[3]), run(case, input), 1e-12)
      check_gradient(case, input)
    end)

    if case.inPlace then
      it(case[1] .. " gives the same in place", function()
        local input, gradOutput = noise(3, 4), noise(3, 4)
        local expected = { run(case, input, gradOutput) }
        local output, gradInput = run(case, input, gradOutput, true)
        support.same(expected, { input, gradOutput })
        assert.is_true(output:isSetTo(input) and gradInput:isSetTo(gradOutput))
      end)
    end
  end

  it("may be handed their own gradInput as gradOutput", function()
    for _, name in ipairs { "Tanh", "Sigmoid", "SoftMax", "LogSoftMax" } do
      local input, gradient = noise(3, 4), noise(3, 4)
      local output, expected = run({ name, {}, output = true }, input, gradient)
      activations[name].updateGradInput(input, gradient, gradient, output)
      support.same(expected, gradient)
    end
  end)

  it("refuse a gradOutput that could only be broadcast", function()
    support.fails(function() run(POINTWISE[4], noise(3, 4), noise(4)) end, "4 elements", "12")
  end)

  for classes, sizes in pairs { { { 5 }, { 3, 2, 2 } }, { { 2, 5 }, { 2, 3, 2, 2 } } } do
    for _, size in ipairs(sizes) do
      it(("SoftMax and LogSoftMax are right in %d dimensions"):format(#size), function()
        local soft, log = { "SoftMax", {}, output = true }, { "LogSoftMax", {}, output = true }
        local input = noise(size)
        local expected = gpu.exp(input):cdiv(gpu.exp(input):sum(classes):expandAs(input))
        support.same(expected, run(soft, input), 1e-12)
        support.same(expected:log(), run(log, input), 1e-12)
        check_gradient(soft, input)
        check_gradient(log, input)
      end)
    end
  end

  local function check_criterion(name, input, target, expected, ...)
    local criterion, loss, gradInput = criteria[name], T { 0 }, input * 0
    local settings, count = { ... }, select("#", ...)
    local function forward()
      criterion.updateOutput(input, target, loss, support.unpack(settings, 1, count))
      return loss[1]
    end
    support.same(expected, forward(), 1e-10)
    criterion.updateGradInput(input, target, gradInput, ...)
    support.same(differences(input, forward), gradInput, 1e-7)
  end

  it("MSE, Abs and BCE criteria sum or average their terms", function()
    local input, target, log = T { 0.2, 0.9 }, T { 1, 0 }, math.log
    for average, count in pairs { [true] = 2, [false] = 1 } do
      check_criterion("MSECriterion", input, target, (0.64 + 0.81) / count, average)
      check_criterion("AbsCriterion", input, target, 1.7 / count, average)
      check_criterion("BCECriterion", input, target, -log(0.2 * 0.1) / count, average)
      local weighted = -(2 * log(0.2) + 3 * log(0.1)) / count
      check_criterion("BCECriterion", input, target, weighted, average, T { 2, 3 })
    end
  end)

  it("SmoothL1, DistKLDiv and the margin criteria average their terms", function()
    local input, signs, log, exp = T { 0.5, 2 }, T { 1, -1 }, math.log, math.exp
    check_criterion("SmoothL1Criterion", input, signs, (0.125 + 2.5) / 2, true)
    check_criterion("DistKLDivCriterion", input, T { 0.5, 0 }, (log(0.5) - 0.5) / 4, true)
    check_criterion("MarginCriterion", input, signs, 2.25 / 2, true, 0.25)
    check_criterion(
      "SoftMarginCriterion",
      input,
      signs,
      log((1 + exp(-0.5)) * (1 + exp(2))) / 2,
      true
    )
    local scores, class = T { { 1, 2, -3 } }, gpu.tensor({ 1 }, LONG)
    check_criterion("MultiMarginCriterion", scores, class, 2 / 3, true, 1, nil, 1)
    check_criterion("MultiMarginCriterion", scores, class, 4, false, 2, T { 3, 1, 1 }, 1)
  end)

  it("criteria refuse what Torch7 refuses", function()
    local function forward(name, input, target)
      return function()
        local output = T { 0 }
        criteria[name].updateOutput(input, target, output, true, nil, T { 0 })
        return output[1]
      end
    end
    support.fails(forward("MSECriterion", noise(3, 2), noise(2)), "6 elements", "target 2")
    support.fails(forward("BCECriterion", T { 0.5, 1.5 }, T { 0, 1 }), "between 0 and 1", "1.5")
    support.fails(forward("ClassNLLCriterion", noise(3, 2), gpu.ones(2, LONG)), "3 samples")
    support.fails(forward("ClassNLLCriterion", noise(1, 2), gpu.tensor({ 3 }, LONG)), "3", "range")
  end)

  it("ClassNLLCriterion weighs and ignores classes", function()
    local input = T { { -1, -2, -3 }, { -4, -5, -6 }, { -7, -8, -9 } }
    local target, weights, total = gpu.tensor({ 3, 1, 2 }, LONG), T { 1, 2, 4 }, T { 0 }
    check_criterion("ClassNLLCriterion", input, target, 5, true, nil, total, -100)
    check_criterion("ClassNLLCriterion", input, target, 32, false, weights, total, -100)
    check_criterion("ClassNLLCriterion", input, target, 28 / 6, true, weights, total, 1)
    assert.equal(6, total[1])
    check_criterion("ClassNLLCriterion", input[2], target:sub(1, 1), 24, false, weights, total, 1)
    check_criterion("ClassNLLCriterion", input, target:fill(2), 0, true, weights, total, 2)
  end)

  it("SpatialClassNLLCriterion sums many pixels, of which some are ignored", function()
    for _, width in ipairs { 341, 342, 90001 } do
      local input, weights, gradInput = noise(3, 2, 1, width), T { 1, 3 }, T { 0 }
      local target = gpu.empty({ 3, 1, width }, LONG):random(1, 2)
      local shares = gpu.stack({ target:eq(1):double(), target:eq(2):double():mul(3) }, 2)
      target[{ 2, 1, 7 }], shares[{ 2, {}, 1, 7 }] = -100, 0
      local criterion, loss, total = criteria.SpatialClassNLLCriterion, T { 0 }, T { 0 }
      criterion.updateOutput(input, target, loss, true, weights, total)
      criterion.updateGradInput(input, target, gradInput:resizeAs(input):zero(), true, weights)
      local expected = shares / -shares:sum()
      support.same({ expected:dot(input), shares:sum() }, { loss[1], total[1] }, 1e-12)
      assert.is_true(expected:dist(gradInput) < 1e-15)
    end
  end)

  it("LookupTable adds each row's gradient, by frequency and without padding", function()
    local indices, weight, gradOutput = gpu.tensor({ 2, 3, 2 }, LONG), noise(4, 2), noise(3, 2)
    local function accumulate(byFrequency, padding)
      local sum = weight * 0
      LookupTable.accGradParameters(
        indices,
        gradOutput,
        sum,
        nil,
        nil,
        nil,
        byFrequency,
        padding,
        3
      )
      return sum
    end
    local expected = differences(
      weight,
      function() return 3 * weight:index(1, indices):dot(gradOutput) end
    )
    support.same(expected, accumulate(false, 0), 1e-7)
    expected[2]:div(2)
    expected[3]:zero()
    support.same(expected, accumulate(true, 3), 1e-7)
  end)

  it("LookupTable shortens the long rows that are used, once", function()
    local weight = T { { 3, 4 }, { 0.3, 0.4 }, { 6, 8 } }
    LookupTable.renorm(gpu.tensor({ 1, 2, 1 }, LONG), weight, 1, 2)
    support.same({ { 0.6, 0.8 }, { 0.3, 0.4 }, { 6, 8 } }, weight, 1e-7)
  end)

  -- `layer` is one step of gpu.nn's, whose products are made to pass the terms through.
  local function step_of(name, gates, input, hidden, biases, ...)
    local layer = require("gpu.nn")[name](2 * gates, 2, DOUBLE)
    layer.weight_ih_l0:eye(2 * gates)
    layer.weight_hh_l0:zero()
    layer.bias_ih_l0, layer.bias_hh_l0 = biases[1], biases[2] + hidden[1]
    return layer(input, ...)
  end

  it("the fused LSTM cell has gpu.nn's values, and the right gradients", function()
    local input, hidden, biases, before = noise(1, 8), noise(1, 8), noise(2, 8), noise(1, 2)
    local gates, output, after, by_output, by_after =
      blank(), blank(), blank(), noise(1, 2), noise(1, 2)
    local function loss()
      gates = input:clone()
      cells.LSTMFused.updateOutput(gates, hidden, biases[1], biases[2], before, output, after)
      return output:dot(by_output) + after:dot(by_after)
    end
    local expected = { differences(input, loss), differences(before, loss) }
    local by_gates, by_before = blank(), blank()
    loss()
    local _, their_output, their_cell = step_of("LSTM", 4, input, hidden, biases, before, before)
    support.same({ their_output, their_cell }, { output, after }, 1e-12)
    cells.LSTMFused.updateGradInput(gates, by_gates, before, after, by_output, by_after, by_before)
    support.same(expected, { by_gates, by_before }, 1e-7)
  end)

  it("the fused GRU cell has gpu.nn's values, and the right gradients", function()
    local input, hidden, biases, before = noise(1, 6), noise(1, 6), noise(2, 6), noise(1, 2)
    local saved, output, by_output = noise(1, 10), blank(), noise(1, 2)
    local function loss()
      cells.GRUFused.updateOutput(input, hidden, biases[1], biases[2], before, output, saved)
      return output:dot(by_output)
    end
    local expected =
      { differences(input, loss), differences(hidden, loss), differences(before, loss) }
    local found = { blank(), blank(), blank() }
    loss()
    support.same((step_of("GRU", 3, input, hidden, biases, before)), output, 1e-12)
    cells.GRUFused.updateGradInput(found[1], found[2], by_output, found[3], saved)
    support.same(expected, found, 1e-7)
  end)

  it("BatchNormalization standardises a batch and tracks its statistics", function()
    local output, mean, variance = blank(), T { 0, 0 }, T { 1, 1 }
    local input, weight, bias = T { { 1, 5 }, { 3, 5 } }, T { 2, 2 }, T { 10, 20 }
    BatchNormalization.updateOutput(
      input,
      output,
      weight,
      bias,
      mean,
      variance,
      noise(2),
      noise(2),
      true,
      0.1,
      0
    )
    support.same(
      { { { 8, 20 }, { 12, 20 } }, { 0.2, 0.5 }, { 1.1, 0.9 } },
      { output, mean, variance },
      1e-12
    )
  end)

  for _, size in ipairs { { 4, 3 }, { 2, 3, 2, 2 } } do
    for mode, training in pairs { training = true, evaluation = false } do
      it(
        ("BatchNormalization has the right gradients in %s, in %dD"):format(mode, #size),
        function()
          local input, gradOutput, weight, bias = noise(size), noise(size), noise(3), noise(3)
          local mean, variance, saved_mean, saved_inverse =
            noise(3), noise(3):exp(), noise(3), noise(3)
          local function loss()
            local output = blank()
            BatchNormalization.updateOutput(
              input,
              output,
              weight,
              bias,
              mean,
              variance,
              saved_mean,
              saved_inverse,
              training,
              0,
              1e-5
            )
            return output:dot(gradOutput)
          end
          local expected =
            { differences(input, loss), differences(weight, loss) * 2, differences(bias, loss) * 2 }
          local gradInput, gradWeight, gradBias = blank(), weight * 0, bias * 0
          loss()
          BatchNormalization.backward(
            input,
            gradOutput,
            gradInput,
            gradWeight,
            gradBias,
            weight,
            mean,
            variance,
            saved_mean,
            saved_inverse,
            training,
            2,
            1e-5
          )
          support.same(expected, { gradInput, gradWeight, gradBias }, 1e-7)
        end
      )
    end
  end
end)
