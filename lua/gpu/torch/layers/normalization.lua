-- THNN's normalisations, on tensors of this module. The arguments are those that nn passes.

local common = require "gpu.torch.layers.common"
local gpu = require "gpu"
local internal = require("gpu.native").internal
local pooling = require "gpu.nn.pooling"
local widen = require "gpu.torch.layers.widen"

local BatchNormalization = {}

local NO_GROUPS = 0

function BatchNormalization.updateOutput(
  input,
  output,
  weight,
  bias,
  running_mean,
  running_variance,
  saved_mean,
  saved_inverse,
  training,
  momentum,
  epsilon
)
  local _, statistics = internal.channelNorm(
    input,
    weight,
    bias,
    epsilon,
    NO_GROUPS,
    not training,
    running_mean,
    running_variance,
    momentum,
    nil,
    output
  )
  if not training then return end
  local columns = statistics:view(-1, 2)
  gpu.copyEach({ saved_mean, saved_inverse }, { columns:select(2, 1), columns:select(2, 2) })
end

function BatchNormalization.backward(
  input,
  gradOutput,
  gradInput,
  gradWeight,
  gradBias,
  weight,
  running_mean,
  running_variance,
  saved_mean,
  saved_inverse,
  training,
  scale,
  epsilon
)
  common.checkSizes(gradOutput, "gradOutput", input:size())
  local mean = training and saved_mean or running_mean
  local inverse = training and widen(saved_inverse) or (widen(running_variance) + epsilon):rsqrt()
  local statistics = gpu.stack({ widen(mean), inverse }, 2):view(-1)
  local _, by_weight, by_bias = internal.channelNormBackward(
    input,
    weight,
    nil,
    gradOutput,
    statistics,
    NO_GROUPS,
    not training,
    nil,
    nil,
    nil,
    nil,
    gradInput
  )
  if gradWeight then gradWeight:add(scale, by_weight:to(gradWeight:dtype())) end
  if gradBias then gradBias:add(scale, by_bias:to(gradBias:dtype())) end
end

-- The mean square over neighbouring planes is a pooling, with the planes as an image's rows.
local across_planes = common.derived(4, function(x, size, alpha, beta, k)
  local wide, planes = widen(x), x:size(2)
  local squares = gpu.cmul(wide, wide):contiguous():view(x:size(1), 1, planes, -1)
  local options = { stride = 1, padding = { math.floor(size / 2), 0 } }
  local means = pooling.avgPool2d(squares, { size, 1 }, options):narrow(3, 2 - size % 2, planes)
  return gpu.cmul(wide, gpu.pow(means * alpha + k, -beta):contiguous():viewAs(x))
end)

local SpatialCrossMapLRN = {}

function SpatialCrossMapLRN.updateOutput(input, output, _, ...)
  across_planes.updateOutput(input, output, ...)
end

function SpatialCrossMapLRN.updateGradInput(input, gradOutput, gradInput, _, _, ...)
  across_planes.updateGradInput(input, widen(gradOutput), gradInput, ...)
end

return { BatchNormalization = BatchNormalization, SpatialCrossMapLRN = SpatialCrossMapLRN }
