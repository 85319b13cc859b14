-- A compiled training step, against the plain one.
local gpu = require "gpu"
local nn = require "gpu.nn"
local optim = require "gpu.optim"
local support = require "spec.support"

local function copy_of(state)
  local copy = {}
  for name, tensor in pairs(state) do
    copy[name] = tensor:clone()
  end
  return copy
end

-- Takes steps with a change of some kind between them. Gives the losses, then the weights.
local function train(wrap, passes_model)
  gpu.manualSeed(3)
  local model =
    nn.Sequential { nn.Linear(4, 6), nn.BatchNorm(6), nn.relu, nn.Dropout(0.3), nn.Linear(6, 3) }
  nn.freeze(model[1])
  local optimizer, dtype, seen, saved =
    optim.adamw(model, { learningRate = 0.05 }), "float32", {}, nil
  local gradient = gpu.grad(function(net, x, y) return nn.crossEntropy(net(x), y) end)
  local function update(net, its_optimizer, x, y)
    local grads, loss = gradient(net, x, y)
    optim.clipNorm(grads, 1)
    its_optimizer:step(grads)
    return loss
  end
  local step =
    wrap(passes_model and update or function(_, _, ...) return update(model, optimizer, ...) end)
  local rate = gpu.tensor { 0.2 }
  for _, change in ipairs {
    function() saved = { copy_of(nn.state(model)) } end,
    function() nn.freeze(model[1], false) end,
    function() optimizer.learningRate = 0.01 end,
    function() saved[2] = copy_of(optimizer:state()) end,
    function() nn.training(model, false) end,
    function() nn.training(model, true) end,
    function() nn.freeze(model[5]) end,
    function() nn.freeze(model[5], false) end,
    function() gpu.manualSeed(9) end,
    function() optimizer.learningRate = rate end,
    function() rate:fill(0.02) end,
    function() optimizer.learningRate = 0.03 end,
    function()
      nn.load(model, saved[1])
      optimizer:load(saved[2])
    end,
    function() dtype = nn.to(model, "float64") and "float64" end,
  } do
    change()
    for _ = 1, 2 do
      local x, y = gpu.randn(5, 4, { dtype = dtype }), gpu.empty(5, { dtype = "int64" }):random(3)
      seen[#seen + 1] = step(passes_model and model, passes_model and optimizer, x, y)
    end
  end
  return { seen, model[1].weight, model[2].running_mean, model[5].weight }
end

support.each_device("a compiled training step", function()
  it("follows rates, modes, freezing, seeds, checkpoints and nn.to", function()
    local plain = train(function(fn) return fn end, false)
    support.same(plain, train(gpu.compile, false), 1e-4)
    support.same(plain, train(gpu.compile, true), 1e-4)
  end)

  it("gives the plain gradients under autocast, with an odd number of classes", function()
    local model = { nn.LayerNorm(64), nn.Linear(64, 64), nn.RMSNorm(64), nn.Linear(64, 523) }
    local gradient = gpu.grad(function(net, x, y)
      x = x + net[2](net[1](x))
      x = x + net[2](net[1](x))
      return nn.crossEntropy(net[4](net[3](x)), y) * 100
    end)
    local x, y = gpu.randn(3, 50, 64), gpu.empty(3, 50, { dtype = "int64" }):random(523)
    local exact = nn.state((gradient(model, x, y)))
    for _, dtype in ipairs { "bfloat16", "float16" } do
      local plain = nn.state((gpu.autocast(dtype, gradient, model, x, y)))
      local compiled = nn.state((gpu.autocast(dtype, gpu.compile(gradient), model, x, y)))
      for name, expected in pairs(exact) do
        assert.is_true(plain[name]:dist(expected) <= 0.02 * expected:norm(), name)
        assert.is_true(compiled[name]:dist(plain[name]) <= 1e-3 * expected:norm(), name)
      end
    end
  end)

  it("is recorded once for each mode, whatever the rate", function()
    local model, runs = { nn.Linear(2, 1), nn.Dropout() }, 0
    local optimizer = optim.sgd(model)
    local gradient = gpu.grad(function(_, x) return model[2](model[1](x)):sum() end)
    local step = gpu.compile(function(x)
      runs = runs + 1
      optimizer:step((gradient(model, x)))
    end)
    for i = 1, 12 do
      optimizer:load(optimizer:state())
      optimizer.learningRate = 1 / i
      nn.training(model, i % 2 == 0)
      nn.freeze(model[1].bias, i % 3 == 0)
      step(gpu.randn(3, 2))
    end
    assert.equal(4, runs)
  end)

  it("may itself read and set the rate and the mode", function()
    local w, dropout = gpu.zeros(1), nn.Dropout(1)
    local optimizer = optim.sgd(w, { learningRate = 8 })
    local step = gpu.compile(function()
      optimizer.learningRate = optimizer.learningRate / 2
      nn.training(dropout, false)
      w:add(dropout(gpu.ones(1)) * optimizer.learningRate)
    end)
    for _, rate in ipairs { 8, 8, 2 } do
      optimizer.learningRate = rate
      nn.training(dropout, true)
      step()
      assert.same({ rate / 2, false }, { optimizer.learningRate, dropout.training })
    end
    support.same({ 9 }, w)
  end)
end)
