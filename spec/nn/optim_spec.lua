local gpu = require "gpu"
local nn = require "gpu.nn"
local optim = require "gpu.optim"
local support = require "spec.support"
local tree = require "gpu.tree"

local same, fails = support.same, support.fails

local function random_like(model)
  return tree.map(model, function(tensor) return tensor:clone():normal() end)
end

local function cloned(model)
  return tree.map(model, function(tensor) return tensor:clone() end)
end

local function identical(expected, actual)
  local theirs = nn.state(actual)
  for name, tensor in pairs(nn.state(expected)) do
    assert.is_true(tensor:equal(theirs[name]), name)
  end
end

-- Each takes a value, a gradient, what it keeps between steps, and the step's number.
local function adam(decay, decoupled)
  return function(x, g, kept, step)
    g = decoupled and g or g + x * decay
    kept.m, kept.v = (kept.m or 0) * 0.8 + g * 0.2, (kept.v or 0) * 0.95 + (g ^ 2) * 0.05
    local change = gpu.cdiv(kept.m / (1 - 0.8 ^ step), (kept.v / (1 - 0.95 ^ step)):sqrt() + 1e-3)
    return x * (decoupled and 1 - 0.1 * decay or 1) - change * 0.1
  end
end

local function sgd(momentum, nesterov)
  return function(x, g, kept)
    g = g + x * 0.3
    kept.m = (kept.m or 0) * momentum + g
    return x - (nesterov and g + kept.m * momentum or kept.m) * 0.1
  end
end

local RULES = {
  { "sgd", { weightDecay = 0.3 }, sgd(0) },
  { "sgd", { weightDecay = 0.3, momentum = 0.9 }, sgd(0.9) },
  { "sgd", { weightDecay = 0.3, momentum = 0.9, nesterov = true }, sgd(0.9, true) },
  { "adam", { beta1 = 0.8, beta2 = 0.95, epsilon = 1e-3, weightDecay = 0.3 }, adam(0.3) },
  { "adamw", { beta1 = 0.8, beta2 = 0.95, epsilon = 1e-3, weightDecay = 0.3 }, adam(0.3, true) },
}

support.each_device("an optimizer", function(device)
  before_each(function() gpu.manualSeed(2) end)

  it("follows its formula, for any sizes, strides and dtypes", function()
    for _, rule in ipairs(RULES) do
      local model = {
        gpu.randn(1),
        gpu.randn(9001),
        gpu.randn(40):narrow(1, 2, 37),
        gpu.randn(3, 5):t(),
        gpu.empty(0),
        gpu.randn(4099):double(),
        gpu.randn(11):half(),
        gpu.randn(11):to "bfloat16",
      }
      rule[2].learningRate = 0.1
      local optimizer, kept = optim[rule[1]](model, rule[2]), {}
      for step = 1, 3 do
        local grads, before = random_like(model), cloned(model)
        optimizer:step(grads)
        for i, tensor in ipairs(model) do
          kept[i] = kept[i] or {}
          local expected = rule[3](before[i]:double(), grads[i]:double(), kept[i], step)
          local dtype = tensor:dtype()
          same(
            expected,
            tensor,
            support.epsilon[dtype] * (dtype:find "16" and 1 or 100),
            rule[1] .. " " .. i
          )
        end
      end
    end
  end)

  it("takes more tensors than one launch holds", function()
    local model, grads = {}, {}
    for i = 1, 250 do
      model[i], grads[i] = gpu.zeros(i), gpu.ones(i):mul(i)
    end
    same({ 250 * 251 / 2 }, optim.clipNorm(grads, 1e9), 1e-6)
    optim.sgd(model, { learningRate = 2 }):step(grads)
    for i = 1, 250 do
      same({ -2 * i, -2 * i }, { model[i]:min(), model[i]:max() })
    end
  end)

  it("replays to the same bits, with the learning rate of the moment", function()
    local plain = { gpu.randn(70), { gpu.randn(3, 3) } }
    local replayed, grads = cloned(plain), random_like(plain)
    local first, second = optim.adamw(plain), optim.adamw(replayed)
    local step = gpu.capture(function() second:step(grads) end)
    for nth = 1, 4 do
      first.learningRate, second.learningRate = 0.1 / nth, 0.1 / nth
      first:step(grads)
      step()
    end
    identical(plain, replayed)
    same({ 4 }, second:state()["1.0.step"])
  end)

  it("reads a learning rate that is a tensor at each step", function()
    local x, rate = gpu.zeros(2), gpu.tensor { 1 }
    local optimizer = optim.sgd(x, { learningRate = rate })
    optimizer:step(gpu.ones(2))
    rate:fill(10)
    optimizer:step(gpu.ones(2))
    same({ -11, -11 }, x)
  end)

  it("resumes from a saved state to the same bits", function()
    local path = support.scratch_folder(finally) .. "/optimizer.safetensors"
    local model = { weight = gpu.randn(5, 7), bias = gpu.randn(5) }
    local optimizer, grads = optim.adam(model, { learningRate = 0.3 }), random_like(model)
    optimizer:step(random_like(model))
    gpu.save(path, optimizer:state())
    local copy = cloned(model)
    local resumed = optim.adam(copy)
    resumed:load(gpu.load(path))
    assert.equal(0.3, resumed.learningRate)
    optimizer:step(grads)
    resumed:step(grads)
    identical(model, copy)
    fails(
      function() optim.sgd(copy, { momentum = 0.5 }):load(gpu.load(path)) end,
      "optimizer:load",
      '"bias.momentum_buffer"',
      '"bias.exp_avg"'
    )
  end)

  it("updates a tied tensor once", function()
    local weight, gradient = gpu.zeros(2, 2), gpu.ones(2, 2)
    optim
      .sgd({ a = weight, b = weight, c = weight:t() }, { learningRate = 1 })
      :step { a = gradient, b = gradient, c = gradient }
    same({ { -1, -1 }, { -1, -1 } }, weight)
    same({ 2 }, optim.clipNorm({ gradient, gradient }, math.huge))
    fails(function() optim.sgd { all = weight, row = weight[2] } end, '"all" and "row" share')
  end)

  it("leaves a frozen tensor alone, and counts its steps from when it thaws", function()
    local model = { a = gpu.ones(1), b = nn.freeze(gpu.ones(1)) }
    local optimizer, grads =
      optim.adamw(model, { learningRate = 0.5, weightDecay = 0 }),
      { a = gpu.ones(1), b = gpu.ones(1) }
    optimizer:step { a = grads.a }
    optimizer:step(grads)
    nn.freeze(model.a)
    nn.freeze(model.b, false)
    fails(function()
      gpu.capture(function() optimizer:step(grads) end)
    end, '"b" has no state yet')
    optimizer:step(grads)
    same({ { 0 }, { 0.5 } }, { model.a, model.b }, 1e-6)
    local resumed = optim.adamw(model)
    resumed:load(optimizer:state())
    same({ { 2 }, { 1 } }, { resumed:state()["a.step"], resumed:state()["b.step"] })
  end)

  it("keeps its state through nn.to, but not for a new tensor", function()
    local model = { a = gpu.zeros(1), b = gpu.zeros(1) }
    local optimizer = optim.sgd(model, { learningRate = 1, momentum = 1 })
    optimizer:step { a = gpu.ones(1), b = gpu.ones(1) }
    model.b = gpu.zeros(1)
    nn.to(nn.to(model, "float64"), "cpu")
    optimizer:step(tree.map(model, function(tensor) return tensor:clone():fill(1) end))
    same({ { -3 }, { -1 } }, { model.a, model.b })
  end)

  it("decays only the tensors that are chosen", function()
    local model = { weight = gpu.ones(1, 1), bias = gpu.ones(1) }
    local options =
      { learningRate = 1, weightDecay = 0.5, decays = function(name) return name == "weight" end }
    optim.adamw(model, options):step { weight = gpu.zeros(1, 1), bias = gpu.zeros(1) }
    same({ { { 0.5 } }, { 1 } }, { model.weight, model.bias })
  end)

  it("names a gradient that does not fit, and changes nothing", function()
    local model = { a = gpu.ones(2), b = { gpu.ones(3) } }
    local optimizer, good = optim.adam(model), gpu.ones(2)
    fails(function() optimizer:step { a = good } end, "optimizer:step", 'no gradient for "b.0"')
    fails(
      function() optimizer:step { a = good, b = { good } } end,
      '"b.0" is a 3 float32',
      "gradient is a 2 float32"
    )
    fails(function() optimizer:step { a = good, b = { gpu.ones(3):double() } } end, "float64")
    fails(
      function() optimizer:step { a = good, b = { gpu.ones(3) }, c = good } end,
      'gradient for "c"'
    )
    fails(function() optimizer:step(good) end, "gpu.grad's first result")
    fails(function() optimizer.step(model) end, "colon")
    same({ { 1, 1 }, { 0 } }, { model.a, optimizer:state()["a.step"] })
  end)

  it("refuses wrong options", function()
    local x = gpu.ones(1)
    fails(function() optim.adam(x, { lr = 1 }) end, "optim.adam", '"lr"', "learningRate")
    fails(function() optim.adam(x, { beta2 = 1 }) end, "'beta2' must be below 1")
    fails(function() optim.sgd(x, { nesterov = true }) end, "momentum")
    fails(function() optim.sgd(x, { learningRate = -1 }) end, "learning rate", "-1")
    fails(function() optim.sgd { w = x:expand(2) } end, '"w" cannot be updated')
    fails(function() optim.sgd {} end, "no floating tensors")
    local optimizer = optim.sgd(x)
    fails(function() optimizer.learningRate = 0 / 0 end, "learning rate")
    fails(function() optimizer.lr = 1 end, 'not "lr"')
    assert.equal(1e-3, optimizer.learningRate)
  end)

  it("skips a step that follows a fault", function()
    local x = gpu.ones(2)
    local optimizer, wrong = optim.adam(x), gpu.tensor({ 3 }, { dtype = "int64" })
    fails(function()
      x:index(1, wrong)
      optimizer:step(gpu.ones(2))
      gpu.synchronize(device)
    end, "index 3")
    same({ { 1, 1 }, { 0 } }, { x, optimizer:state().step })
  end)

  it("clips by the norm of all the gradients", function()
    local grads =
      { gpu.tensor { 3 }, { gpu.tensor({ { 4, 0 }, { 0, 0 } }):t() }, gpu.tensor { 12 }:half() }
    same({ 13 }, optim.clipNorm(grads, 14))
    same({ 3 }, grads[1])
    same({ 13 }, optim.clipNorm(grads, 6.5))
    same({ { 1.5 }, { { 2, 0 }, { 0, 0 } }, { 6 } }, { grads[1], grads[2][1], grads[3] }, 1e-6)
    local huge = gpu.ones(10000):mul(1e30)
    same({ 1e32 }, optim.clipNorm(huge, 1), 1e-6)
    same({ 0.01, 0.01 }, { huge:min(), huge:max() }, 1e-8)
    fails(function() optim.clipNorm(grads, -1) end, "optim.clipNorm", "the limit")
  end)
end)

support.each_device("an update of unusual tensors", function()
  it("tells a matrix's first row from its first column", function()
    local w = gpu.zeros(2, 2)
    local model = { row = w[1], column = w:select(2, 1) }
    optim.sgd(model, { learningRate = 1 }):step { row = gpu.ones(2), column = gpu.ones(2) }
    same({ { -1, -1 }, { -1, 0 } }, w)
  end)

  it("starts afresh with a tensor that was resized", function()
    local model = { a = gpu.ones(2), b = gpu.ones(2):double() }
    local optimizer = optim.adam(model, { learningRate = 0.5 })
    optimizer:step(cloned(model))
    model.b:resize(100):fill(1)
    optimizer:step(cloned(model))
    same(gpu.full(0.5, 100):totable(), model.b, 1e-6)
    same({ { 2 }, { 1 } }, { optimizer:state()["a.step"], optimizer:state()["b.step"] })
  end)

  it("changes nothing when it fails", function()
    local model = { a = gpu.ones(2), b = gpu.ones(2, 2) }
    local optimizer, grads = optim.sgd(model, { learningRate = 1 }), random_like(model)
    fails(function() optimizer:step(model) end, "its own gradient")
    for _, shared in ipairs { gpu.ones(1):expand(2, 2), gpu.ones(3):unfold(1, 2, 1) } do
      model.b:set(shared)
      fails(function() optimizer:step(grads) end, "expanded or unfolded")
      fails(function() optim.clipNorm(model, 0.1) end, "expanded or unfolded")
      fails(function() nn.load(model, grads) end, "expanded or unfolded")
      fails(function() gpu.copyEach({ model.a, model.b }, { grads.a, grads.b }) end, "expanded")
    end
    same({ 1, 1 }, model.a)
  end)
end)
