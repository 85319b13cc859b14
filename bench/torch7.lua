-- A training step of ResNet-50, written with Torch7's nn, cudnn and optim, beside eager PyTorch's.
local ask_python = require "bench.python"
local gpu = require "gpu"
local measure = require "bench.measure"

local parser = require "argparse"("bench/torch7.lua", "Trains ResNet-50 through the Torch7 bridge.")
parser:option("--device", "A GPU, or cpu.", "1")
parser:option("--batch", "The images of a step.", "64"):convert(tonumber)
parser:option("--steps", "The steps that are timed.", "10"):convert(tonumber)
parser:flag("--alone", "Without PyTorch.")
local options = parser:parse()
local device = gpu.use(options.device)

if not pcall(require, "gpu.torch") then return print "Skipped: Torch7 is not on the Lua path." end
local cudnn = require "cudnn" ---@type any
local nn = require "nn" ---@type any
local optim = require "optim" ---@type any
local torch = require "torch" ---@type any

local WARM_UP, SIDE, CLASSES = 3, 224, 1000
local SGD = { learningRate = 0.01, momentum = 0.9, weightDecay = 1e-4, dampening = 0 }

local function add_convolution(net, inputs, outputs, size, stride)
  local padding = (size - 1) / 2
  local layer =
    cudnn.SpatialConvolution(inputs, outputs, size, size, stride, stride, padding, padding)
  return net:add(layer:noBias()):add(nn.SpatialBatchNormalization(outputs))
end

local function add_block(net, inputs, width, stride)
  local branch = nn.Sequential()
  add_convolution(branch, inputs, width, 1, 1):add(cudnn.ReLU(true))
  add_convolution(branch, width, width, 3, stride):add(cudnn.ReLU(true))
  add_convolution(branch, width, 4 * width, 1, 1)
  local shortcut = inputs == 4 * width and nn.Identity()
    or add_convolution(nn.Sequential(), inputs, 4 * width, 1, stride)
  net:add(nn.ConcatTable():add(branch):add(shortcut)):add(nn.CAddTable(true)):add(cudnn.ReLU(true))
end

local function resnet50()
  local net, planes = add_convolution(nn.Sequential(), 3, 64, 7, 2), 64
  net:add(cudnn.ReLU(true)):add(nn.SpatialMaxPooling(3, 3, 2, 2, 1, 1))
  for stage, blocks in ipairs { 3, 4, 6, 3 } do
    local width = 32 * 2 ^ stage
    for block = 1, blocks do
      add_block(net, planes, width, block == 1 and stage > 1 and 2 or 1)
      planes = 4 * width
    end
  end
  net:add(cudnn.SpatialAveragePooling(7, 7)):add(nn.View(planes):setNumInputDims(3))
  net:get(1).gradInput = nil
  return net:add(nn.Linear(planes, CLASSES))
end

torch.setdefaulttensortype "torch.FloatTensor"
local model, criterion = resnet50():cuda(), nn.CrossEntropyCriterion():cuda()
local parameters, gradients = model:getParameters()
local images = torch.CudaTensor(options.batch, 3, SIDE, SIDE):normal()
local labels = torch.LongTensor(options.batch):random(CLASSES):cudaLong()

local function evaluate()
  gradients:zero()
  local loss = criterion:forward(model:forward(images), labels)
  model:backward(images, criterion:backward(model.output, labels))
  return loss, gradients
end

local times, losses = {}, {}
for step = 1, WARM_UP + options.steps do
  local start = measure.clock()
  losses[step] = select(2, optim.sgd(evaluate, parameters, SGD))[1]
  gpu.synchronize()
  if step > WARM_UP then times[step - WARM_UP] = measure.clock() - start end
end
local seconds, peak = measure.median(times), gpu.memory().peak

local peer = options.alone and { seconds = 0 / 0, peak = 0 / 0 }
  or ask_python("resnet", {
    device = device.kind,
    batch = options.batch,
    steps = options.steps,
    warm_up = WARM_UP,
    sgd = { lr = SGD.learningRate, momentum = SGD.momentum, weight_decay = SGD.weightDecay },
  })
print(
  ("%s, float32, %d images. Each pair is ours, then PyTorch's."):format(device.name, options.batch)
)
print "| median ms a step | ratio | target | peak GiB | our first and last loss |"
print "| --- | --- | --- | --- | --- |"
print(
  ("| %.1f, %.1f | %.2f | 1 | %.1f, %.1f | %.2f, %.2f |"):format(
    seconds * 1e3,
    peer.seconds * 1e3,
    peer.seconds / seconds,
    peak / 2 ^ 30,
    peer.peak / 2 ^ 30,
    losses[1],
    losses[#losses]
  )
)
