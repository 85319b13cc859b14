local gpu = require "gpu"
local support = require "spec.support"
local torch7 = require "spec.torch.support"

torch7.each_device("cudnn", function()
  local cudnn, nn, torch = require "cudnn", require "nn", require "torch"
  local R = torch.randn

  before_each(function() torch.manualSeed(5) end)

  -- The output and all the gradients of one step, in float64.
  local function step(module, input)
    module:zeroGradParameters()
    local output = module:forward(input:clone())
    local seen, count = { torch7.plain(output) }, output:nElement()
    local gradOutput = torch.range(1, count):sin():typeAs(output):viewAs(output)
    seen[2] = torch7.plain(module:backward(input, gradOutput, 0.5))
    seen[3] = {}
    for i, gradient in ipairs(select(2, module:parameters()) or {}) do
      seen[3][i] = gradient:double():view(-1):totable()
    end
    return seen
  end

  -- `model` is nn's way to the same result, with its parameters in the same order.
  local function check(layer, model, input)
    for i, parameter in ipairs(layer:parameters() or {}) do
      model:parameters()[i]:copy(parameter)
    end
    local expected = step(model, input)
    support.same(expected, step(layer:cudaDouble(), input:cudaDouble()), 1e-11)
  end

  local function chain(...)
    local model = nn.Sequential()
    for _, layer in ipairs { ... } do
      model:add(layer)
    end
    return model
  end

  it("is a global, like cunn, and has the switches that scripts set", function()
    assert.is_true(_G.cudnn == cudnn and _G.cunn == require "cunn")
    assert.same({ false, false, true }, { cudnn.benchmark, cudnn.fastest, cudnn.version >= 5103 })
    local layer = cudnn.SpatialConvolution(1, 1, 1, 1)
    assert.equal(layer, layer:fastest():setMode(1, 1, 1):resetMode())
  end)

  it("has nn's layers, with cudnn's defaults", function()
    local image = R(2, 3, 4, 6)
    check(
      cudnn.SpatialConvolution(3, 2, 3, 3, 1, 1, 1),
      nn.SpatialConvolution(3, 2, 3, 3, 1, 1, 1, 0),
      image
    )
    check(cudnn.SpatialAveragePooling(2, 2), nn.SpatialAveragePooling(2, 2, 2, 2), image)
    check(cudnn.SpatialMaxPooling(3, 3):ceil(), nn.SpatialMaxPooling(3, 3):ceil(), image)
    check(cudnn.SpatialCrossMapLRN(), nn.SpatialCrossMapLRN(5), image)
    check(cudnn.ClippedReLU(0.5), nn.HardTanh(0, 0.5), image)
    for _, name in ipairs { "ReLU", "Tanh", "Sigmoid" } do
      check(cudnn[name](), nn[name](), image)
      check(cudnn[name](true), nn[name](), image)
      local input = image:cuda()
      assert.is_true(cudnn[name](true):cuda():forward(input):isSetTo(input))
    end
    local padded = chain(nn.Padding(3, -1), nn.Padding(3, 1), nn.VolumetricAveragePooling(2, 2, 2))
    check(cudnn.VolumetricAveragePooling(2, 2, 2, 2, 2, 2, 1, 0, 0), padded, R(1, 2, 4, 2, 2))
  end)

  it("takes a softmax over a whole sample, or over each pixel's planes", function()
    for _, name in ipairs { "SoftMax", "LogSoftMax" } do
      check(cudnn[name](), nn[name](), R(3, 4))
      check(cudnn[name](), chain(nn.View(2, 12), nn[name](), nn.View(2, 3, 2, 2)), R(2, 3, 2, 2))
      check(cudnn["Spatial" .. name](), nn[name](), R(2, 3, 2, 2))
      local folded = chain(nn.View(2, 3, 4, 2), nn[name](), nn.View(2, 3, 2, 2, 2))
      check(cudnn["Volumetric" .. name](), folded, R(2, 3, 2, 2, 2))
    end
  end)

  it("convolves groups of planes apart", function()
    for name, settings in pairs {
      SpatialConvolution = { 3, 2, 2, 1, 1, 0 },
      SpatialDilatedConvolution = { 2, 2, 1, 1, 0, 1, 2, 1 },
      SpatialFullConvolution = { 3, 2, 2, 2, 1, 0, 1, 0 },
    } do
      local apart = nn.Concat(2)
      for group = 1, 2 do
        apart:add(chain(nn.Narrow(2, 2 * group - 1, 2), nn[name](2, 3, support.unpack(settings))))
      end
      table.insert(settings, 2)
      local layer, input = cudnn[name](4, 6, support.unpack(settings)), R(2, 4, 3, 5)
      local ours = apart:parameters()
      layer.weight:cat(ours[1], ours[3], 1)
      layer.bias:cat(ours[2], ours[4], 1)
      local expected, gradients = step(apart, input), select(2, apart:parameters())
      for i = 1, 2 do
        expected[3][i], expected[3][i + 2] =
          gradients[i]:cat(gradients[i + 2], 1):view(-1):totable(), nil
      end
      support.same(expected, step(layer:cudaDouble(), input:cudaDouble()), 1e-11, name)
    end
    support.fails(function() cudnn.SpatialConvolution(4, 3, 1, 1, 1, 1, 0, 0, 2) end, "2 groups")
  end)

  it("pads a temporal convolution", function()
    local padded = chain(nn.Padding(2, -1), nn.Padding(2, 1), nn.TemporalConvolution(3, 4, 3, 2))
    check(cudnn.TemporalConvolution(3, 4, 3, 2, 1), padded, R(2, 6, 3))
  end)

  it("normalises a batch of one image by its own statistics", function()
    local pixels = chain(nn.View(3, 8), nn.Transpose { 1, 2 }, nn.BatchNormalization(3))
    pixels:add(nn.Transpose { 1, 2 }):add(nn.View(1, 3, 2, 4))
    local layer = cudnn.SpatialBatchNormalization(3)
    check(layer, pixels, R(1, 3, 2, 4) + 2)
    torch7.same(pixels:get(3).running_var, layer.running_var, 1e-11)
  end)

  it("has cross-entropies for images and volumes", function()
    local input, target, weights = R(2, 3, 2, 2, 2), torch.Tensor(2, 2, 2, 2):random(3), R(3):exp()
    local rows, criterion = input:transpose(2, 5):reshape(16, 3), nn.CrossEntropyCriterion(weights)
    local classes = target:view(2, 1, 2, 2, 2):transpose(2, 5):reshape(16)
    local loss = criterion:forward(rows, classes)
    local gradient = criterion:backward(rows, classes):view(2, 2, 2, 2, 3):transpose(2, 5)
    criterion = cudnn.VolumetricCrossEntropyCriterion(weights):cudaDouble()
    input, target = input:cudaDouble(), target:cudaDouble()
    torch7.same(
      { loss, gradient },
      { criterion:forward(input, target), criterion:backward(input, target) },
      1e-11
    )
  end)

  it("converts a network both ways, and keeps its weights and its results", function()
    local net = chain(
      nn.SpatialConvolutionMM(2, 3, 3, 3),
      nn.SpatialBatchNormalization(3),
      nn.ReLU(true),
      nn.SpatialAveragePooling(3, 3, 1, 1, 1, 1):setCountExcludePad(),
      nn.Tanh()
    ):cuda()
    local input, weight = R(2, 2, 5, 5):cuda(), net:get(1).weight
    local expected = step(net, input)
    cudnn.convert(net, cudnn, function(layer) return torch.type(layer) == "nn.Tanh" end)
    assert.same(
      { "cudnn.SpatialConvolution", "nn.Tanh" },
      { torch.type(net:get(1)), torch.type(net:get(5)) }
    )
    support.same(expected, step(net, input), 1e-6)
    assert.equal("nn.ReLU", torch.type(cudnn.convert(net, nn):get(3)))
    support.same(expected, step(net, input), 1e-6)
    assert.is_true(net:get(1).weight:storage() == weight:storage())
    local grouped = cudnn.SpatialConvolution(2, 2, 1, 1, 1, 1, 0, 0, 2)
    assert.equal(grouped, cudnn.convert(grouped, nn))
    support.fails(function() cudnn.convert(net) end, "nn or cudnn")
  end)

  it("loads layers that have only cudnn.torch's fields", function()
    local function saved(name, fields)
      fields.output, fields.gradInput = torch.CudaDoubleTensor(), torch.CudaDoubleTensor()
      torch.setmetatable(fields, "cudnn." .. name)
      return torch.deserialize(torch.serialize(fields))
    end
    local function window()
      return { kW = 2, kH = 2, dW = 2, dH = 2, padW = 0, padH = 0, ceil_mode = true }
    end
    local volume = window()
    volume.kT, volume.dT, volume.padT = 2, 2, 0
    for layer, model in pairs {
      [saved("ReLU", { inplace = false })] = nn.ReLU(),
      [saved("SpatialMaxPooling", window())] = nn.SpatialMaxPooling(2, 2):ceil(),
      [saved("SpatialAveragePooling", window())] = nn.SpatialAveragePooling(2, 2, 2, 2):ceil(),
      [saved("VolumetricMaxPooling", volume)] = nn.VolumetricMaxPooling(2, 2, 2):ceil(),
    } do
      local input = R(2, 3, 3, 3)
      check(cudnn.convert(layer, nn), model, input)
      check(layer, model, input)
    end
  end)

  describe("recurrent layers", function()
    before_each(function() gpu.manualSeed(5) end)

    local function random(...) return R(...):cudaDouble() end

    it("keep their weights in cuDNN's order", function()
      for name, gates in pairs { LSTM = 4, GRU = 3 } do
        local model = require("gpu.nn")[name](3, 2, { layers = 2, bidirectional = true })
        local layer, parts = cudnn["B" .. name](3, 2, 2), {}
        for _, kind in ipairs { "weight", "bias" } do
          for suffix in ("l0 l0_reverse l1 l1_reverse"):gmatch "%S+" do
            table.insert(parts, model[kind .. "_ih_" .. suffix]:view(-1))
            table.insert(parts, model[kind .. "_hh_" .. suffix]:view(-1))
          end
        end
        local bridge, input = require "gpu.torch", gpu.randn(4, 2, 3)
        layer.weight:copy(bridge.toTorch(gpu.cat(parts, 1)))
        local output, hidden = model(input)
        support.same(output, bridge.fromTorch(layer:forward(bridge.toTorch(input))), 1e-6)
        support.same(hidden, bridge.fromTorch(layer.hiddenOutput), 1e-6)
        support.same(model.bias_hh_l1:sub(1, 2), bridge.fromTorch(layer:biases()[3][gates + 1]))
      end
    end)

    it("have the right gradients, with dropout and with states", function()
      for _, name in ipairs { "RNNTanh", "RNNReLU", "LSTM", "BGRU" } do
        local layer = cudnn[name](3, 2, 2, true, 0.3):cudaDouble()
        local sweeps, input = 2 * layer.numDirections, random(2, 3, 3)
        local gradOutput = random(2, 3, sweeps)
        layer.hiddenInput, layer.gradHiddenOutput = random(sweeps, 2, 2), random(sweeps, 2, 2)
        local function loss()
          gpu.manualSeed(9)
          return layer:forward(input):dot(gradOutput)
            + layer.hiddenOutput:dot(layer.gradHiddenOutput)
        end
        loss()
        local draws = gpu.getRNGState()
        layer:backward(input, gradOutput, 2)
        assert.equal(draws, gpu.getRNGState())
        for values, gradient in pairs {
          [input] = layer.gradInput,
          [layer.weight] = layer.gradWeight / 2,
          [layer.hiddenInput] = layer.gradHiddenInput,
        } do
          local direction = random(values:size())
          values:add(1e-6, direction)
          local above = loss()
          values:add(-2e-6, direction)
          assert.near((above - loss()) / 2e-6, gradient:dot(direction), 1e-6, name)
          values:add(1e-6, direction)
        end
      end
    end)

    it("remember their states if asked", function()
      local layer, input = cudnn.LSTM(3, 2, 1, false, 0, true):cudaDouble(), random(4, 2, 3)
      local whole = layer:forward(input):clone()
      layer:resetStates()
      layer:forward(input:sub(1, 2))
      torch7.same(whole:sub(3, 4), layer:clone():forward(input:sub(3, 4)), 1e-12)
    end)

    it("run packed sequences as they run each alone", function()
      local layer, input, lengths = cudnn.BLSTM(3, 2, 2):cudaDouble(), random(4, 3, 3), { 4, 2, 2 }
      local packed = layer:packPaddedSequence(input, lengths)
      assert.same({ 3, 3, 1, 1 }, packed[2])
      local output, found = layer:padPackedSequence { layer:forward(packed), packed[2] }
      local gradient = layer:padPackedSequence { layer:backward(packed, layer.output), packed[2] }
      local cells = layer.cellOutput:clone()
      assert.same(lengths, found)
      for i, length in ipairs(lengths) do
        local part = { { 1, length }, { i } }
        torch7.same(layer:forward(input[part]), output[part], 1e-12)
        torch7.same(layer.cellOutput, cells:narrow(2, i, 1), 1e-12)
        torch7.same(layer:backward(input[part], layer.output), gradient[part], 1e-12)
      end
      support.fails(function() layer:packPaddedSequence(input, { 2, 4, 2 }) end, "falling order")
    end)
  end)
end)
