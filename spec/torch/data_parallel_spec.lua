local support = require "spec.support"
local torch7 = require "spec.torch.support"

torch7.each_device("nn.DataParallelTable", function()
  local cutorch, nn, torch = require "cutorch", require "nn", require "torch"

  local function parallel(module, copies, dimension)
    local devices = {}
    for i = 1, copies do
      devices[i] = cutorch.getDevice()
    end
    return nn.DataParallelTable(dimension or 1, true, true):add(module, devices)
  end

  local function network()
    return nn.Sequential():add(nn.Linear(3, 4)):add(nn.Tanh()):add(nn.Linear(4, 2)):cuda()
  end

  -- Everything that three steps of descent give.
  local function train(model, input)
    local seen = {}
    for step = 1, 3 do
      model:zeroGradParameters()
      local output = model:forward(input)
      local gradient = torch7.cast(output, "torch.CudaTensor")
      if step == 2 then
        model:updateGradInput(input, gradient)
        model:accGradParameters(input, gradient, 0.5)
      else
        model:backward(input, gradient)
      end
      model:backward(input, gradient, 2)
      seen[step] = torch7.plain { output, model.gradInput, { model:parameters() } }
      model:updateParameters(0.01)
    end
    return seen
  end

  local function assert_trains_alike(module, model, input)
    support.same(train(module, input), train(model, input), 1e-5)
  end

  for _, samples in ipairs { 6, 7, 2, 1 } do
    it("trains as its module does, on " .. samples .. " samples", function()
      local module = network()
      assert_trains_alike(module:clone(), parallel(module, 3), torch.randn(samples, 3):cuda())
    end)
  end

  it("splits and joins nested tables, along any dimension", function()
    local module = nn.ConcatTable():add(nn.CMulTable()):add(nn.Identity()):cuda()
    local input = { torch.randn(2, 5):cuda(), torch.randn(2, 5):cuda() }
    assert_trains_alike(module:clone(), parallel(module, 2, 2), input)
  end)

  it("gives each copy its own share, from the CPU too", function()
    local model = parallel(nn.BatchNormalization(1, 0, 0.1, false):cuda(), 2)
    support.same(
      { { -1 }, { 1 }, { 1 }, { -1 } },
      model:forward(torch.FloatTensor { { 1 }, { 3 }, { 9 }, { 5 } }):totable(),
      1e-5
    )
    model:evaluate()
    assert.same({ false, false }, model.impl:exec(function(copy) return copy.train end))
  end)

  it("counts tied weights once, and follows parameters that are flattened later", function()
    local first = nn.Linear(3, 3):cuda()
    local tied = first:clone("weight", "bias", "gradWeight", "gradBias")
    local module = nn.Sequential():add(first):add(nn.Tanh():cuda()):add(tied)
    local plain, model, input = module:clone(), parallel(module, 2), torch.randn(4, 3):cuda()
    assert_trains_alike(plain, model, input)
    for _, each in ipairs { plain, nn.Sequential():add(model) } do
      each:getParameters():mul(0.5)
    end
    assert_trains_alike(plain, model, input)
    assert.is_true(model:getParameters():isSetTo((model:getParameters())))
  end)

  it("is saved with one copy, and changes its type", function()
    local model, input = parallel(network(), 2), torch.randn(4, 3):cuda()
    model:forward(input)
    local loaded = torch.deserialize(torch.serialize(model))
    assert.is_nil(loaded.impl.modules)
    assert_trains_alike(model, loaded, input)
    torch7.same(model:forward(input), loaded:cudaDouble():forward(input:cudaDouble()), 1e-5)
  end)

  it("names what it cannot do", function()
    local model = parallel(network(), 2)
    support.fails(function() nn.DataParallelTable() end, "dimension")
    support.fails(function() nn.DataParallelTable(1):add(network()) end, "GPU's number")
    support.fails(function() model:float() end, ":get(1)")
    support.fails(function() model:backward(torch.CudaTensor(2, 3)) end, "forward first")
    model.gpuAssignments = { 99 }
    local saved = torch.serialize(model)
    support.fails(function() torch.deserialize(saved) end, "GPU 99", "deserializeNGPUs")
  end)
end)
