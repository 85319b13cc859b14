local torch7 = require "spec.torch.support"

torch7.each_device("Half precision on the Torch7 bridge", function()
  local nn, optim, torch = require "nn", require "optim", require "torch"
  local T = torch.Tensor

  -- Each tensor is judged against its own largest element, however small that is.
  local function assert_close(expected, actual, label)
    if type(expected) == "table" then
      for i, part in ipairs(expected) do
        assert_close(part, actual[i], label .. "[" .. i .. "]")
      end
    elseif type(expected) == "number" then
      assert.near(expected, actual, 4e-3 * math.abs(expected), label)
    else
      assert.equal("torch.CudaHalfTensor", actual:type(), label)
      local scale = math.max(expected:clone():abs():max(), 2 ^ -14)
      assert.is_true(scale < 65504, label .. " does not fit a half")
      torch7.same(expected / scale, actual:double() / scale, 4e-3, label)
    end
  end

  it("normalizes a weight whose square overflows", function()
    for _, layer in ipairs { nn.WeightNorm(nn.Linear(2, 1)), nn.LinearWeightNorm(2, 1) } do
      layer.v:copy(T { 300, 400 })
      layer.g:fill(1)
      layer.bias:zero()
      layer:cudaHalf()
      local input = torch.CudaHalfTensor { 1, 1 }
      assert.near(1.4, layer:forward(input)[1], 1e-3)
      layer:evaluate()
      assert.near(1.4, layer:forward(input)[1], 1e-3)
      assert.near(1.4, layer:clone():forward(input)[1], 1e-3)
    end
  end)

  local large, other = T { { 300, 400 }, { -500, 200 } }, T { { 400, -296 }, { 200, 504 } }
  local huge, tiny = T { { 6e4, 4e4 }, { -4e4, 6e4 } }, large * 2 ^ -22
  local image = torch.range(1, 25):view(1, 5, 5):sin():mul(500):round()

  local function with(layer, fields)
    for name, value in pairs(fields) do
      layer[name]:copy(value)
    end
    return layer
  end

  -- A layer, its input, and what fills the gradient of its output; or a criterion's target.
  for _, case in ipairs {
    { with(nn.WeightNorm(nn.Linear(2, 2)), { v = large, g = T { 1, 2 } }), other / 8 },
    { with(nn.LinearWeightNorm(2, 2), { v = huge, g = T { 64, 128 } }), other / 8 },
    { with(nn.LinearWeightNorm(2, 2), { v = tiny, g = T { 8, 16 } }), other / 2 ^ 12 },
    { nn.LayerNormalization(3), T { { 6e4, 6e4, -4e4 }, { 5e4, 4e4, 6e4 } }, 1024 },
    { nn.Mean(2), huge },
    { nn.MixtureTable(), { large, other:view(2, 2, 1) } },
    { with(nn.Kmeans(2, 2), { weight = other }), large },
    { nn.CAdd(2), large },
    { nn.SpatialSubtractiveNormalization(1, torch.ones(3, 3)), image * 64 },
    { nn.WeightedMSECriterion(T { 1, 2 }), huge[1] / 4, huge[2] / 4 },
    { nn.DotProduct(), { large, other } },
    { nn.SoftSign(), large, 1024 },
    { nn.TanhShrink(), large / 2 ^ 13 },
    { nn.Power(-1), large / 2 ^ 18, 2 ^ -10 },
    { nn.Log(), T { 2 ^ -18, 2 ^ -20 }, 2 ^ -10 },
    { nn.CDivTable(), { tiny, other / 2 ^ 18 } },
    { nn.CAddTable(), { huge, huge, -huge } },
    { nn.CMulTable(), { large, other, tiny }, 2 ^ -4 },
    { with(nn.Bilinear(2, 2, 1), { weight = T { 200, 200, -200, 200 } }), { large, tiny }, 2 ^ -4 },
    { nn.CMul(2), T { { 300, 400 }, { -296, -404 } }, 256 },
    { nn.SpatialLPPooling(1, 2, 2, 2), image },
    { nn.SpatialDivisiveNormalization(1, torch.ones(3, 3)), image },
    { nn.SpatialContrastiveNormalization(1, torch.ones(3, 3)), image },
    { nn.MarginRankingCriterion(), { huge[1], -huge[1] }, T { -1, 1 } },
    { nn.DistanceRatioCriterion(), { T { { 20 }, { 30 } }, T { { 21 }, { 28 } } }, T { 1, 1 } },
    { nn.MultiLabelSoftMarginCriterion(), T { { 12, -9 } }, T { { 0, 1 } } },
  } do
    it("gives " .. torch.type(case[1]) .. "'s results where they fit", function()
      local function run(tensor_type)
        local layer, input = case[1]:clone():type(tensor_type), torch7.cast(case[2], tensor_type)
        if torch.isTypeOf(layer, "nn.Criterion") then
          local target = case[3]:type(tensor_type)
          return { layer:forward(input, target), layer:backward(input, target) }
        end
        layer:zeroGradParameters()
        local output = layer:forward(input):clone()
        local gradient = layer:backward(input, output:clone():fill(case[3] or 1))
        return { output, gradient, (select(2, layer:parameters())) }
      end
      assert_close(run "torch.DoubleTensor", run "torch.CudaHalfTensor", "results")
    end)
  end

  it("updates a composed layer's parameters in one pass", function()
    local function run(tensor_type)
      local layer, input = nn.LayerNormalization(3):type(tensor_type), T { { 6e4, 5e4, -4e4 } }
      input = input:type(tensor_type)
      layer:backwardUpdate(input, layer:forward(input):clone(), 0.25)
      return (layer:parameters())
    end
    assert_close(run "torch.DoubleTensor", run "torch.CudaHalfTensor", "parameters")
  end)

  describe("in optim", function()
    after_each(function() rawset(package.loaded._G, "r", nil) end) -- lbfgs leaves a tensor there

    for name in ("sgd asgd nag adagrad adadelta adam adamax rmsprop rprop"):gmatch "%S+" do
      it(name .. " takes float32's steps for large, small and zero gradients", function()
        local function run(tensor_type)
          local x, gradient = T { 1, 1, 1 }:type(tensor_type), T { 4000, 2 ^ -14, 0 }
          local config = { learningRate = 2 ^ -14, eta0 = 2 ^ -14, stepsize = 2 ^ -14 }
          for _ = 1, 40 do
            local function objective(point) return 0, gradient:typeAs(point):clone() end
            assert.equal(x, (optim[name](objective, x, config)))
          end
          return x:type "torch.CudaHalfTensor":double()
        end
        local expected = run "torch.FloatTensor"
        assert.is_true(expected[1] < 1)
        torch7.same(expected, run "torch.CudaHalfTensor", 1e-3)
      end)
    end

    it("searches along a line where the gradient's square overflows", function()
      for _, name in ipairs { "cg", "lbfgs" } do
        local x = torch.CudaHalfTensor { 300, -400 }
        optim[name](function(point) return point:double():pow(2):sum(), point * 2 end, x)
        assert.is_true(x:norm() < 0.1, name)
      end
    end)

    it("leaves functions that a script can save", function()
      local sgd, x = torch.deserialize(torch.serialize(optim.sgd)), torch.CudaHalfTensor { 3 }
      sgd(function() return 0, x:clone() end, x, { learningRate = 0.5 })
      assert.equal(1.5, x[1])
    end)

    it("follows a script that changes the parameters or their rates between steps", function()
      local x = torch.CudaHalfTensor { 1, 1 }
      local config = { learningRate = 1, learningRates = x:clone() }
      local rates = config.learningRates
      local function objective() return 0, torch.CudaHalfTensor { 1, 1 } end
      optim.sgd(objective, x, config)
      x[1], rates[2] = 10, 4
      optim.sgd(objective, x, config)
      assert.same({ 9, -4 }, x:totable())
    end)
  end)
end)
