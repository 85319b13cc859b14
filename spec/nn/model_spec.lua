local gpu = require "gpu"
local nn = require "gpu.nn"
local support = require "spec.support"

local same, fails = support.same, support.fails

local function names_of(state)
  local names = {}
  for name in pairs(state) do
    names[#names + 1] = name
  end
  table.sort(names)
  return table.concat(names, " ")
end

local function tied_model()
  local model =
    { embed = nn.Embedding(1000, 2), head = nn.Linear(2, 1000, { bias = false }), heads = 4 }
  model.head.weight = model.embed.weight
  model.blocks = { nn.Sequential { nn.relu, nn.BatchNorm(2, { affine = false }) } }
  return model
end

support.each_device("a model", function()
  it("has a state under PyTorch's names", function()
    local model = tied_model()
    model.blocks.owner = model
    assert.equal(
      "blocks.0.1.num_batches_tracked blocks.0.1.running_mean blocks.0.1.running_var "
        .. "embed.weight head.weight",
      names_of(nn.state(model))
    )
    assert.equal(model.embed.weight, nn.state(model)["head.weight"])
    fails(function() nn.state { gpu.ones(1), ["0"] = gpu.ones(1) } end, 'the name "0"')
    local deep = {}
    for _ = 1, 200 do
      deep = { deep }
    end
    fails(function() nn.state(deep) end, "nn.state", "more than 100 deep")
  end)

  it(
    "loads a saved state in place, with one name for a tied tensor and any floating dtype",
    function()
      local path = support.scratch_folder(finally) .. "/model.safetensors"
      local saved, model = nn.to(tied_model(), "float16"), tied_model()
      local state, weight = nn.state(saved), model.embed.weight
      state["head.weight"] = nil
      gpu.save(path, state)
      assert.equal(model, nn.load(model, gpu.load(path)))
      same(saved.embed.weight, weight)
    end
  )

  it("names all that is wrong with a state, and loads none of it", function()
    local model = nn.Sequential { nn.Linear(2, 3), nn.Linear(3, 1) }
    local before = model[1].bias:clone()
    local state =
      { ["0.bias"] = gpu.zeros(3), ["0.weight"] = gpu.zeros(2, 3), ["1.bias"] = 1, extra = before }
    fails(
      function() nn.load(model, state) end,
      'lacks "1.weight"',
      'has no "extra"',
      '"0.weight" is a 2x3',
      "has a 3x2",
      '"1.bias" is 1'
    )
    fails(function() nn.load(model, "model.safetensors") end, "a table of names to tensors")
    same(before, model[1].bias)
    nn.load(model, { ["0.bias"] = gpu.zeros(3) }, { partial = true })
    same({ 0, 0, 0 }, model[1].bias)
    fails(
      function() nn.load({ a = before, b = before }, { a = gpu.ones(3), b = gpu.zeros(3) }) end,
      "differ, but are one tensor"
    )
  end)

  it("loads a state that swaps its own tensors", function()
    local model = { a = gpu.zeros(1), b = gpu.ones(1) }
    nn.load(model, { a = model.b, b = model.a })
    same({ { 1 }, { 0 } }, { model.a, model.b })
  end)

  it("keeps ties, frozen parts and integers when it is converted", function()
    local model = tied_model()
    model.extra = nn.Linear(1, 1)
    nn.freeze(model.embed)
    nn.to(nn.to(model, "float64"), "cpu")
    local norm = model.blocks[1][2]
    assert.equal(model.embed.weight, model.head.weight)
    assert.same(
      { "float64", "cpu", "int64" },
      { norm.running_var:dtype(), norm.running_var:device().kind, norm.num_batches_tracked:dtype() }
    )
    local gradient = gpu.grad(function() return model.extra.bias:sum() end)
    assert.equal("extra.bias extra.weight", names_of(nn.state((gradient(model)))))
    nn.freeze(model, false)
    assert.equal(
      "embed.weight extra.bias extra.weight head.weight",
      names_of(nn.state((gradient(model))))
    )
    fails(function() nn.to(model, "int32") end, "a floating dtype or a device")
    model.turned = model.embed.weight:t()
    fails(function() nn.to(model, "float32") end, '"embed.weight" and "turned" view one tensor')
    assert.equal("float64", model.extra.bias:dtype())
  end)

  it("changes mode as a whole", function()
    local model = { nn.Dropout(), { nn.BatchNorm(1), training = true } }
    nn.training(model, false)
    assert.same(
      { false, false, false },
      { model[1].training, model[2][1].training, model[2].training }
    )
    fails(function() nn.training(model) end, "true or false, not nil")
  end)

  it("has a summary that counts a tied tensor once", function()
    local model = tied_model()
    model.blocks, model.scale = nil, nn.freeze(gpu.ones(3))
    assert.equal(
      "embed.weight  1000x2  float32  2,000\n"
        .. "head.weight   1000x2  float32  2,000  same as embed.weight\n"
        .. "scale         3       float32      3  frozen\n"
        .. "2,003 parameters, 2,000 of them trainable; 0.0 MiB",
      nn.summary(model)
    )
  end)

  it("is a Sequential only of what can be called", function()
    same({ 0, 4 }, nn.Sequential { nn.relu, function(x) return x * 2 end }(gpu.tensor { -1, 2 }))
    fails(
      function() nn.Sequential { nn.relu, nn.ReLU, nn.relu } end,
      "step 2 must be a layer or a function, not nil"
    )
    local nested = nn.Sequential { nn.relu, nn.Sequential { nn.Linear(3, 1) } }
    fails(
      function() nested(gpu.ones(2)) end,
      "model_spec.lua:",
      "step 2: nn.Sequential: step 1: nn.Linear"
    )
    fails(function() nn.Sequential { error } "mine" end, "mine")
    fails(function() nn.Sequential(nn.Linear(1, 1)) end, "nn.Sequential { first, second }")
  end)
end)
