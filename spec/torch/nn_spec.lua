local cases = require "spec.torch.cases.layers"
local gpu = require "gpu"
local support = require "spec.support"
local torch7 = require "spec.torch.support"

local PRELUDE = [[
local R = torch.randn
local function P(...) return torch.rand(...):mul(0.8):add(0.1) end
local function I(highest, ...) return torch.Tensor(...):random(highest) end
local function evaluating(module) module:evaluate() return module end
local function unpooling(pool)
  return nn.Sequential():add(pool):add(nn.SpatialMaxUnpooling(pool))
end
local function unflattened(layer) -- as the CPU's forward pass leaves it
  layer.weight:resize(layer.nOutputPlane, layer.nInputPlane, layer.kH, layer.kW)
  layer.gradWeight:resizeAs(layer.weight)
  return layer
end
return ]]

local TOLERANCES = {
  ["torch.CudaTensor"] = 2e-5,
  ["torch.CudaDoubleTensor"] = 1e-11,
  ["torch.CudaHalfTensor"] = 3e-2,
}

-- These have a CUDA branch for torch.CudaTensor alone.
local FLOAT_ONLY = { CMaxTable = true, CMinTable = true }

torch7.each_device("nn on CUDA tensors", function()
  local cutorch, nn, torch = require "cutorch", require "nn", require "torch"

  local function gradient_for(output)
    if torch.isTensor(output) then return torch.randn(output:size()):typeAs(output) end
    local gradients = {}
    for i, part in ipairs(output) do
      gradients[i] = gradient_for(part)
    end
    return gradients
  end

  -- Two steps, so that stale buffers and accumulation show.
  local function step_module(cast, module, input)
    local seen = {}
    module:zeroGradParameters()
    for step = 1, 2 do
      local given = cast(input)
      local output = module:forward(given)
      seen[step] = { torch7.plain(output) }
      seen[step][2] = torch7.plain(module:backward(given, gradient_for(output), 0.5))
    end
    return { seen, { module:parameters() }, module.running_mean, module.running_var }
  end

  local function step_criterion(cast, criterion, input, target)
    input, target = cast(input), cast(target)
    return { { criterion:forward(input, target) }, criterion:backward(input, target) }
  end

  for list, step in pairs { [cases.modules] = step_module, [cases.criteria] = step_criterion } do
    for line in list:gmatch "[^\n]+" do
      local make = assert(support.load(PRELUDE .. line:gsub(" | ", ", ")))
      local function run(tensor_type)
        torch.manualSeed(3)
        local layer, input, target = make()
        layer:type(tensor_type)
        local function cast(value) return torch7.cast(value, tensor_type) end
        return step(cast, layer, input, target)
      end
      it(line, function()
        for tensor_type, tolerance in pairs(TOLERANCES) do
          if tensor_type == "torch.CudaTensor" or not FLOAT_ONLY[line:match "^nn%.(%w+)"] then
            torch7.same(run "torch.DoubleTensor", run(tensor_type), tolerance, tensor_type)
          end
        end
      end)
    end
  end

  it("has half layers whose squares do not overflow, and whose epsilon does not vanish", function()
    local x = torch.Tensor { { 0, 0 }, { 300, 400 }, { 3 * 2 ^ -14, 2 ^ -12 } }
    local y = torch.Tensor { { 1, 0 }, { -400, 100 }, { 2 ^ -14, 2 ^ -12 } }
    local normalized = nn.Normalize(2):cudaHalf():forward(x:cudaHalf())
    torch7.same(torch.Tensor { { 0, 0 }, { 0.6, 0.8 }, { 0.6, 0.8 } }, normalized, 1e-3)
    local rest, others = x:sub(2, 3), y:sub(2, 3)
    for _, case in ipairs {
      { nn.Normalize(3), rest },
      { nn.Normalize(math.huge), rest },
      { nn.Cosine(2, 3), rest },
      { nn.Euclidean(2, 3), rest },
      { nn.WeightedEuclidean(2, 3), rest },
      { nn.CosineDistance(), { rest, others } },
      { nn.PairwiseDistance(2), { rest, others } },
      { nn.CosineEmbeddingCriterion(), { rest, others }, torch.Tensor { 1, -1 } },
      { nn.L1HingeEmbeddingCriterion(), { x[2] * 100, y[2] * 100 }, 1 },
    } do
      local function run(tensor_type)
        torch.manualSeed(3)
        local function cast(value) return torch7.cast(value, tensor_type) end
        local step = case[3] and step_criterion or step_module
        return step(cast, case[1]:clone():type(tensor_type), case[2], case[3])
      end
      torch7.same(run "torch.DoubleTensor", run "torch.CudaHalfTensor", 1e-2, torch.type(case[1]))
    end
  end)

  it("treats NaN in Threshold as the CPU does", function()
    for _, inPlace in ipairs { false, true } do
      local function run(tensor_type)
        local layer, input =
          nn.ReLU(inPlace):type(tensor_type), torch.Tensor { 0 / 0 }:type(tensor_type)
        return { layer:forward(input), layer:backward(input, input.new { 1 }) }
      end
      torch7.same(run "torch.FloatTensor", run "torch.CudaTensor")
    end
  end)

  it("drops the asked share of units, and the same ones backwards", function()
    cutorch.manualSeed(1)
    local dropout, ones = nn.Dropout(0.25):cuda(), torch.CudaTensor(100, 100):fill(1)
    local output = dropout:forward(ones)
    assert.near(0.25, output:eq(0):sum() / 1e4, 0.02)
    assert.near(4 / 3, output:max(), 1e-6)
    assert.is_true(output:equal(dropout:backward(ones, ones)))
  end)

  local function tied()
    local first = nn.Linear(2, 2)
    return nn.Sequential():add(first):add(first:clone("weight", "gradWeight"))
  end

  it("keeps weights shared through cuda, clone, getParameters and float", function()
    local model = tied():cuda():clone()
    local parameters, gradients = model:getParameters()
    assert.same(
      { "torch.CudaTensor", 8, 8 },
      { parameters:type(), #parameters:storage(), gradients:nElement() }
    )
    parameters:fill(3)
    assert.equal(12, model:get(2).weight:sum())
    model:float():get(1).weight:fill(1)
    assert.equal(4, model:get(2).weight:sum())
  end)

  it("gives a clone its own weights, unless they are named", function()
    local layer = nn.Linear(2, 2):cuda()
    layer.weight:fill(1)
    local separate, shared = layer:clone(), layer:clone "weight"
    layer.weight:zero()
    assert.same({ 4, 0 }, { separate.weight:sum(), shared.weight:sum() })
  end)

  it("runs again after clearState", function()
    local model, input = tied():add(nn.BatchNormalization(2)):cuda(), torch.randn(3, 2):cuda()
    local output = model:forward(input):clone()
    torch7.same(output, model:clearState():forward(input))
  end)

  it("leaves nn.Linear's buffer of ones for subclasses", function()
    local layer = nn.Linear(2, 2):cuda()
    for samples = 3, 1, -2 do
      layer:forward(torch.CudaTensor(samples, 2):zero())
      torch7.same(torch.ones(samples), layer.addBuffer)
    end
  end)

  it("keeps a subclass's indexing hook, and methods that nn gains later", function()
    local classes, base = {}, torch.getmetatable "nn.Module"
    finally(function() base.later = nil end)
    local name = "classes.Hooked" .. torch.pointer(classes)
    local class = torch.class(name, "nn.Tanh", classes)
    function class.__index__(_, key)
      if key == 1 then return "hooked", true end
      return false
    end
    base.later = 7
    assert.same({ "hooked", 7, 7 }, { class.new()[1], class.new().later, nn.Tanh().later })
  end)

  it("gives pooling's indices as the CPU does", function()
    for _, layer in ipairs {
      nn.SpatialMaxPooling(3, 2, 2, 2, 1, 1),
      nn.SpatialAdaptiveMaxPooling(3, 2),
    } do
      local input, twin = torch.randn(2, 3, 5, 7), layer:clone():cudaDouble()
      layer:forward(input)
      twin:forward(input:cudaDouble())
      torch7.same(layer.indices, twin.indices)
    end
  end)

  it("writes into the memory that a layer's output has", function()
    for _, layer in ipairs {
      nn.SpatialConvolution(2, 2, 1, 1),
      nn.SpatialBatchNormalization(2),
      nn.SpatialMaxPooling(1, 1),
    } do
      local input = torch.randn(2, 2, 3, 3):cuda()
      local expected = layer:cuda():forward(input):clone()
      for offset = 1, 2 do -- the second is not aligned
        local shared = torch.CudaTensor(40):zero()
        layer.output = torch.CudaTensor(shared:storage(), offset, 1)
        layer:forward(input)
        torch7.same(expected:view(-1), shared:narrow(1, offset, 36), 1e-6)
      end
      layer.output = input:view(input:size())
      torch7.same(expected, layer:forward(input), 1e-6)
    end
  end)

  it("draws RReLU's slopes from their range, and uses the same ones backwards", function()
    for _, inPlace in ipairs { false, true } do
      local layer, input = nn.RReLU(0.2, 0.4, inPlace):cuda(), torch.CudaTensor(2, 500):fill(-1)
      input[2]:fill(1)
      local output = layer:forward(input)
      assert.is_true(
        output[1]:min() >= -0.4001 and output[1]:max() <= -0.1999 and output[1]:std() > 0.04
      )
      assert.equal(500, output[2]:sum())
      torch7.same(torch.abs(output), layer:backward(input, input.new(2, 500):fill(1)))
    end
  end)

  it("reads nothing from the device in nn.Bottle, or in a criterion's backward pass", function()
    local bottle, input = nn.Bottle(nn.Tanh()):cudaHalf(), torch.CudaHalfTensor(2049, 1, 2):zero()
    local scores, classes = torch.rand(3, 2):cuda(), torch.CudaTensor { 1, 2, 1 }
    local criteria = {
      [nn.ClassNLLCriterion(torch.rand(2)):cuda()] = classes,
      [nn.MultiMarginCriterion():cuda()] = classes,
      [nn.BCECriterion():cuda()] = scores,
    }
    local function run()
      bottle:backward(input, bottle:forward(input))
      for criterion, target in pairs(criteria) do
        criterion:backward(scores, target)
      end
    end
    run()
    assert.has_no.errors(function() gpu.capture(run):free() end) -- where a read is an error
  end)

  it("leaves the input of a layer that runs on the CPU alone, even if it holds NaN", function()
    local input = torch.CudaTensor({ { 0 / 0 }, { 2 } }):expand(2, 3)
    assert.same({ 1.5, 1.5, 1.5 }, nn.SoftShrink():cuda():forward(input)[2]:totable())
  end)

  it("names the layer and the sizes that do not fit", function()
    local image = torch.CudaTensor(1, 3, 4, 4):zero()
    local function forward(layer)
      return function() layer:cuda():forward(image) end
    end
    support.fails(
      forward(nn.SpatialConvolution(2, 2, 3, 3)),
      "nn.SpatialConv",
      "3 planes",
      "takes 2"
    )
    support.fails(forward(nn.SpatialConvolution(3, 2, 5, 5)), "4x4", "too small", "5x5")
    support.fails(forward(nn.SpatialConvolution(3, 2, 1, 1, 0, 0)), "stride")
    support.fails(forward(nn.SpatialMaxPooling(5, 5)), "nn.SpatialMaxPooling", "too small")
    support.fails(forward(nn.SpatialReflectionPadding(4, 0, 0, 0)), "too short")
    support.fails(forward(nn.SpatialReplicationPadding(-2, -2, 0, 0)), "leave nothing")
    support.fails(forward(nn.TemporalConvolution(4, 2, 1)), "dimensions", "1x3x4x4")
    support.fails(forward(nn.SpatialSubSampling(2, 2, 2)), "nn.SpatialSubSampling")
    for _, layer in ipairs {
      nn.SpatialConvolution(3, 3, 3, 3),
      nn.SpatialMaxPooling(2, 2),
      nn.SpatialAveragePooling(2, 2, 2, 2),
    } do
      forward(layer)()
      support.fails(function() layer:backward(image, image) end, "must be 1x3x2x2", "1x3x4x4")
    end
  end)

  it("refuses a layer and an input on different sides", function()
    support.fails(function() nn.Tanh():forward(torch.CudaTensor(2)) end, "nn.Tanh", ":cuda()")
    support.fails(function() nn.Tanh():cuda():forward(torch.Tensor(2)) end, "cannot convert")
    support.fails(
      function() nn.SoftShrink():forward(torch.CudaTensor(2)) end,
      "nn.SoftShrink",
      ":cuda()"
    )
  end)
end)
