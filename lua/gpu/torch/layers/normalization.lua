-- THNN's batch normalisation, on tensors of this module. The arguments are those that nn passes.

local gpu = require "gpu"
local internal = require("gpu.native").internal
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
  local result, statistics = internal.channelNorm(
    input,
    weight,
    bias,
    epsilon,
    NO_GROUPS,
    not training,
    running_mean,
    running_variance,
    momentum
  )
  output:resizeAs(input):copy(result)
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
  if not gradOutput:isSameSizeAs(input) then
    local problem = "nn.BatchNormalization: the input is %s, but gradOutput is %s"
    error(problem:format(table.concat(input:size(), "x"), table.concat(gradOutput:size(), "x")), 0)
  end
  local mean = training and saved_mean or running_mean
  local inverse = training and widen(saved_inverse) or (widen(running_variance) + epsilon):rsqrt()
  local statistics = gpu.stack({ widen(mean), inverse }, 2):view(-1)
  local by_input, by_weight, by_bias = internal.channelNormBackward(
    input,
    weight,
    nil,
    gradOutput,
    statistics,
    NO_GROUPS,
    not training
  )
  if gradInput then gradInput:resizeAs(input):copy(by_input) end
  if gradWeight then gradWeight:add(scale, by_weight:to(gradWeight:dtype())) end
  if gradBias then gradBias:add(scale, by_bias:to(gradBias:dtype())) end
end

return { BatchNormalization = BatchNormalization }
