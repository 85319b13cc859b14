local autograd = require "spec.autograd.support"
local cases = require "spec.nn.cases"
local gpu = require "gpu"
local nn = require "gpu.nn"
local optim = require "gpu.optim"
local support = require "spec.support"
local tree = require "gpu.tree"

local same, fails = support.same, support.fails

local function classes(values) return gpu.tensor(values, { dtype = "int64" }) end

support.each_device("the layers", function(device)
  before_each(function() gpu.manualSeed(3) end)

  it("have gradients that agree with finite differences", function()
    for number, case in ipairs(cases.list) do
      local values, call = cases.instantiate(case, number, "float64")
      autograd.check(
        function() return call(values) end,
        tree.distinct(values, tree.trainable),
        case.our_layer or case.ours,
        1e-5
      )
    end
  end)

  it("run under autocast, with float32 gradients near the plain ones", function()
    for number, case in ipairs(cases.list) do
      local values, call = cases.instantiate(case, number, "float32")
      local function loss() return gpu.sin(call(values):float() / 8):sum() end
      local plain = nn.state((gpu.grad(loss)(values)))
      for name, gradient in
        pairs(nn.state((gpu.grad(function() return gpu.autocast("float16", loss) end)(values))))
      do
        assert.equal("float32", gradient:dtype())
        same(plain[name], gradient, 0.02, (case.our_layer or case.ours) .. " " .. name)
      end
    end
  end)

  it("take 16-bit inputs with either kind of parameter", function()
    local x = gpu.randn(6, 4):to "bfloat16"
    local norms = { nn.LayerNorm(4), nn.RMSNorm(4), nn.BatchNorm(4), nn.GroupNorm(2, 4) }
    for _, layer in ipairs(norms) do
      local expected = layer(x:float()):to "bfloat16"
      same(expected, layer(x), 2 ^ -7)
      same(expected, nn.to(layer, "bfloat16")(x), 2 ^ -7)
    end
    local layer = nn.BatchNorm(4, { dtype = "float16", momentum = 1 })
    layer(x)
    same(x:float():mean(1)[1], layer.running_mean, 1e-3)
    for _, loss in ipairs {
      nn.mse(x, x),
      nn.binaryCrossEntropy(x, x:gt(0)),
      nn.crossEntropy(x, x:argmax(2)),
    } do
      assert.same({ "float32", 1 }, { loss:dtype(), loss:nElement() })
    end
  end)

  it("take an empty batch", function()
    local x = gpu.empty(0, 4)
    local layers = { nn.Linear(4, 4), nn.LayerNorm(4), nn.BatchNorm(4), nn.GroupNorm(2, 4) }
    for _, layer in ipairs(layers) do
      local grads, _, y = gpu.grad(function()
        local y = layer(x)
        return y:sum() + layer.bias:sum(), y
      end)(layer)
      same({ { 0, 4 }, { 1, 1, 1, 1 } }, { y:size(), grads.bias })
    end
    same({ 0 / 0 }, nn.crossEntropy(x, gpu.empty(0, { dtype = "int64" })))
  end)

  it("start from PyTorch's distributions", function()
    local linear, embedding, lstm = nn.Linear(100, 400), nn.Embedding(200, 200), nn.LSTM(50, 25)
    same(
      { -0.1, 0.1, 0.2 },
      { linear.weight:min(), linear.weight:max(), lstm.weight_ih_l0:max() },
      1e-3
    )
    same(
      { 0.1, 0, 1 },
      { linear.bias:max(), embedding.weight:mean(), embedding.weight:std() },
      0.02
    )
  end)

  it("drop elements only in training, and their gradients with them", function()
    local layer, x = nn.Dropout(0.25), gpu.ones(100, 100)
    local gradient, _, y = gpu.grad(function()
      local y = layer(x)
      return y:sum(), y
    end)(x)
    assert.is_true(gradient:equal(y))
    same({ 0, 4 / 3 }, { y:min(), y:max() }, 1e-6)
    same(1, y:mean(), 0.02)
    assert.is_false(layer(x):equal(y))
    same({ 0 }, nn.dropout(gpu.tensor { math.huge }, 1))
    local passed = nn.training(layer, false)(x)
    assert.is_true(passed:equal(x) and not passed:isSetTo(x))
    local lstm = nn.LSTM(100, 8, { layers = 2, dropout = 0.5 })
    assert.is_false((lstm(x[{ { 1, 3 } }])):equal((lstm(x[{ { 1, 3 } }]))))
    nn.training(lstm, false)
    assert.is_true((lstm(x[{ { 1, 3 } }])):equal((lstm(x[{ { 1, 3 } }]))))
  end)

  it("keep running statistics, and go by them outside training", function()
    local layer, x = nn.BatchNorm(1, { momentum = 0.5, epsilon = 0 }), gpu.tensor { { 0 }, { 4 } }
    same({ { -1 }, { 1 } }, layer(x))
    same({ { -1 / 4.5 ^ 0.5 }, { 3 / 4.5 ^ 0.5 } }, nn.training(layer, false)(x), 1e-6)
    same(
      { { 1 }, { 4.5 }, { 1 } },
      { layer.running_mean, layer.running_var, layer.num_batches_tracked }
    )
    fails(
      function() nn.training(layer, true)(gpu.ones(1, 1)) end,
      "nn.BatchNorm",
      "one value for each channel"
    )
    assert.is_nil(gpu.grad(function() return layer(x):sum() end)(layer).running_mean)
  end)

  it("give a cross-entropy for logits that are huge, masked or ignored", function()
    local inf = math.huge
    local logits = gpu.tensor { { 1e30, 0, -inf }, { -inf, 7, 7 }, { 0 / 0, inf, 0 } }
    local gradient, loss = gpu.grad(nn.crossEntropy)(logits, classes { 1, 2, -100 })
    same({ math.log(2) / 2 }, loss, 1e-6)
    same({ { 0, 0, 0 }, { 0, -0.25, 0.25 }, { 0, 0, 0 } }, gradient, 1e-6)
    same({ 0 / 0 }, nn.crossEntropy(logits, classes { 1, 2, 3 }))
    gradient, loss = gpu.grad(nn.crossEntropy)(logits, classes { 0, 0, 0 }, { ignore = 0 })
    same({ { 0 / 0 }, 0 }, { loss, gradient:abs():max() })
    same({ 500 }, nn.binaryCrossEntropy(gpu.tensor { 1000, -1000 }, gpu.ones(2)))
    local sure, binary = gpu.tensor { math.huge, -math.huge }, gpu.grad(nn.binaryCrossEntropy)
    same({ { 0, 0 }, { 0 } }, { binary(sure, gpu.tensor { 1, 0 }) })
    same({ { 0.5, -0.5 }, { math.huge } }, { binary(sure, gpu.tensor { 0, 1 }) })
    for _, label in ipairs { 2, -1, 0 / 0 } do
      local y = gpu.tensor { 1, label }
      support.fails(function() nn.binaryCrossEntropy(sure, y):item() end, "0 to 1, but number 2")
    end
  end)

  it("keep the tiny cross-entropy of a sure row", function()
    for _, count in ipairs { 2, 5003 } do
      for _, class in ipairs { 1, count - 1, count } do
        local logits = gpu.zeros(1, count)
        logits[1][class] = 40
        same(
          1,
          nn.crossEntropy(logits, classes { class }):item() * math.exp(40) / (count - 1),
          1e-5
        )
      end
    end
  end)

  it("name a class that is out of range, and leave the model as it was", function()
    local model = nn.Linear(2, 3)
    local optimizer, before = optim.adamw(model), model.weight:clone()
    for _, wrong in ipairs { 0, 4 } do
      local x, targets = gpu.ones(2, 2), classes { 1, wrong }
      fails(function()
        optimizer:step((gpu.grad(function() return nn.crossEntropy(model(x), targets) end)(model)))
        gpu.synchronize(device)
      end, ("class %d is out of range: there are 3, numbered from 1"):format(wrong))
    end
    assert.is_true(model.weight:equal(before))
  end)

  it("name wrong shapes and options, at the user's line", function()
    local x = gpu.ones(2, 3)
    for call, parts in pairs {
      [function() nn.linear(x, gpu.ones(3, 2)) end] = { "nn.linear: the input is 2x3", "3x2" },
      [function() nn.linear(x, x, gpu.ones(3)) end] = { "the bias must be a vector of 2" },
      [function() nn.Linear(4, 2)(x) end] = { "nn.Linear: the input is 2x3", "must be 4" },
      [function() nn.Linear(3, 2)(x:double()) end] = { "float64" },
      [function() nn.Linear(2.5, 1) end] = { "number of inputs", "2.5" },
      [function() nn.Linear(2, 1, { bais = false }) end] = { '"bais"', "bias, dtype, device" },
      [function() nn.Linear(2, 1, { dtype = "int32" }) end] = { "floating dtype" },
      [function() nn.embedding(x, x) end] = { "nn.embedding", "int64" },
      [function() nn.gelu(x, "fast") end] = { '"erf" or "tanh", not "fast"' },
      [function() nn.relu { 1 } end] = { "the input must be a tensor" },
      [function() nn.dropout(x, 1.5) end] = { "from 0 to 1, not 1.5" },
      [function() nn.layerNorm(x, gpu.ones(2)) end] = { "the weight must be a vector of 3" },
      [function() nn.layerNorm(x, nil, nil, { eps = 1 }) end] = { '"eps"', "epsilon" },
      [function() nn.rmsNorm(x, gpu.ones(3):double()) end] = { "the weight is float64" },
      [function() nn.LayerNorm(4, { affine = false })(x) end] = { "last size must be 4" },
      [function() nn.BatchNorm(2)(x) end] = { "2x3, but its second size must be 2" },
      [function() nn.BatchNorm(3)(x[1]) end] = { "batch x channels" },
      [function() nn.GroupNorm(2, 3) end] = { "3 channels do not divide into 2 groups" },
      [function() nn.crossEntropy(x, gpu.ones(2)) end] = { "class numbers", ":long()" },
      [function() nn.crossEntropy(x, classes { 1, 1, 1 }) end] = { "2x3 and the targets 3" },
      [function() nn.crossEntropy(gpu.ones(2, 3, 4), x:t():long()) end] = { "the targets 3x2" },
      [function() nn.crossEntropy(x, x, { smoothing = 2 }) end] = { "'smoothing'" },
      [function() nn.mse(x, x:t()) end] = { "are 2x3, but the targets are 3x2" },
      [function() nn.mse(x, x[1]) end] = { "the targets are 3" },
      [function() nn.LSTM(2, 2)(x) end] = { "length x batch x 2" },
      [function() nn.GRU(3, 2)(x, x) end] = { "the hidden state must be 1x2" },
    } do
      fails(call, "layers_spec.lua:", support.unpack(parts))
    end
  end)

  it("train to the same bits every time, plain or replayed", function()
    local function train(replays)
      gpu.manualSeed(4)
      local model = nn.Sequential {
        nn.Embedding(5, 32),
        nn.LayerNorm(32),
        nn.Linear(32, 32),
        nn.BatchNorm(32),
        nn.gelu,
        nn.Dropout(0.1),
        nn.Linear(32, 5),
      }
      local symbols = gpu.empty(600, { dtype = "int64" }):random(5)
      local optimizer, targets = optim.adamw(model), symbols % 5 + 1
      local function step()
        local function loss_of() return nn.crossEntropy(model(symbols), targets) end
        local grads, loss = gpu.grad(loss_of)(model)
        optim.clipNorm(grads, 1)
        optimizer:step(grads)
        return loss
      end
      local graph, loss
      if replays then
        graph, loss = gpu.capture(step)
      end
      for nth = 1, 20 do
        optimizer.learningRate = 0.05 / nth ^ 0.5
        if replays then
          graph()
        else
          loss = step()
        end
      end
      assert.is_true(loss:item() < 0.05)
      return tree.map(nn.state(model), function(tensor) return tensor:bytes() end)
    end
    local first = train(false)
    assert.same(first, train(false))
    assert.same(first, train(true))
  end)
end)
