-- THNN's pooling and upsampling, on those of gpu.nn. The arguments are those that nn passes.

local common = require "gpu.torch.layers.common"
local gpu = require "gpu"
local resampling = require "gpu.nn.resampling"
local truncate = require "gpu.torch.truncate"

local layers = {}

---Torch7 gives the width first.
---@param width number
---@param height number
---@return integer[]
local function pair(width, height) return truncate { height, width } end

---@param images gpu.Tensor
---@return integer[]
local function sides(images)
  local batch = common.batch(images, 4)
  return { batch:size(3), batch:size(4) }
end

---@param pass table from `resampling`
---@param input gpu.Tensor
---@param output gpu.Tensor
---@param indices? gpu.Tensor
local function forward(pass, input, output, indices)
  local y, winners = pass:forward(common.batch(input, 4), indices and "int64")
  common.store(output, y, input)
  if indices then common.store(indices, winners, input) end
end

---@param pass table
---@param input gpu.Tensor
---@param gradOutput gpu.Tensor
---@param gradInput gpu.Tensor
---@param indices? gpu.Tensor
local function backward(pass, input, gradOutput, gradInput, indices)
  local x = common.batch(input, 4)
  local g = common.gradient(gradOutput, { x:size(1), x:size(2), pass.output[1], pass.output[2] })
  if indices and indices:nElement() ~= g:nElement() then
    error("call forward on this input before backward", 0)
  end
  local winners = indices and indices:to("int64"):contiguous():viewAs(g)
  common.store(gradInput, pass:backward(g, winners), input)
end

---@param describe fun(sides: integer[], ...: any): table
---@return table<string, function>
local function plain(describe)
  return {
    updateOutput = function(input, output, ...)
      local pass = describe(sides(input), ...)
      forward(pass, input, output)
    end,
    updateGradInput = function(input, gradOutput, gradInput, ...)
      backward(describe(sides(input), ...), input, gradOutput, gradInput)
    end,
  }
end

---@param describe fun(sides: integer[], ...: any): table
---@return table<string, function>
local function with_indices(describe)
  return {
    updateOutput = function(input, output, indices, ...)
      forward(describe(sides(input), ...), input, output, indices)
    end,
    updateGradInput = function(input, gradOutput, gradInput, indices, ...)
      backward(describe(sides(input), ...), input, gradOutput, gradInput, indices)
    end,
  }
end

local function max_pool(input, kW, kH, dW, dH, padW, padH, dilationW, dilationH, ceil)
  return resampling.maxPool(input, pair(kW, kH), {
    stride = pair(dW, dH),
    padding = pair(padW, padH),
    dilation = pair(dilationW, dilationH),
    ceil = ceil,
  })
end

layers.SpatialDilatedMaxPooling = with_indices(max_pool)

layers.SpatialMaxPooling = with_indices(
  function(input, kW, kH, dW, dH, padW, padH, ceil)
    return max_pool(input, kW, kH, dW, dH, padW, padH, 1, 1, ceil)
  end
)

layers.SpatialAveragePooling = plain(
  function(input, kW, kH, dW, dH, padW, padH, ceil, count_padding)
    return resampling.averagePool(input, pair(kW, kH), {
      stride = pair(dW, dH),
      padding = pair(padW, padH),
      ceil = ceil,
      countPadding = count_padding,
    })
  end
)

-- Frames × features are an image, which is pooled down its columns.
local frames = with_indices(
  function(input, size, stride) return max_pool(input, 1, size, 1, stride, 0, 0, 1, 1) end
)

---@param sequences gpu.Tensor
---@return gpu.Tensor
local function as_plane(sequences) return common.batch(sequences, 3):unsqueeze(2) end

layers.TemporalMaxPooling = {
  updateOutput = function(input, output, ...)
    local pooled = input.new()
    frames.updateOutput(as_plane(input), pooled, ...)
    common.store(output, pooled:select(2, 1), input)
  end,
  updateGradInput = function(input, gradOutput, gradInput, ...)
    local plane = as_plane(gradInput:resizeAs(input))
    frames.updateGradInput(as_plane(input), as_plane(gradOutput), plane, ...)
  end,
}

layers.SpatialAdaptiveAveragePooling = {
  updateOutput = function(input, output, ...)
    forward(resampling.adaptiveAveragePool(sides(input), pair(...)), input, output)
  end,
  updateGradInput = function(input, gradOutput, gradInput)
    local pass = resampling.adaptiveAveragePool(sides(input), sides(gradOutput))
    backward(pass, input, gradOutput, gradInput)
  end,
}

---How many rows, and how many columns, come before each window of an adaptive pooling.
---@param input gpu.Tensor
---@param like gpu.Tensor int64, with the output's sizes
---@return gpu.Tensor, gpu.Tensor
local function window_starts(input, like)
  local starts, from, to = {}, sides(input), sides(like)
  for axis = 1, 2 do
    local outputs = gpu.range(0, to[axis] - 1, { dtype = "int64", device = like:device() })
    starts[axis] = outputs:mul(from[axis]):div(to[axis])
  end
  return starts[1]:view(-1, 1):expandAs(like), starts[2]:expandAs(like)
end

-- Its indices are the winners' rows and then their columns, counted within the window.
layers.SpatialAdaptiveMaxPooling = {
  updateOutput = function(input, output, indices, ...)
    local places, width = indices.new(), input:size(-1)
    forward(resampling.adaptiveMaxPool(sides(input), pair(...)), input, output, places)
    local top, left = window_starts(input, places:csub(1))
    local both = gpu.stack { gpu.div(places, width):csub(top), gpu.fmod(places, width):csub(left) }
    indices:add(both, 1)
  end,
  updateGradInput = function(input, gradOutput, gradInput, indices)
    if indices:dim() ~= input:dim() + 1 then error("call forward before backward", 0) end
    local rows, columns = indices[1]:to "int64", indices[2]:to "int64"
    local top, left = window_starts(input, rows)
    local places = (rows + top):csub(1):mul(input:size(-1)):add(columns + left)
    local pass = resampling.adaptiveMaxPool(sides(input), sides(rows))
    backward(pass, input, gradOutput, gradInput, places)
  end,
}

---@param input gpu.Tensor
---@param indices gpu.Tensor
---@return gpu.Tensor
local function places_of(input, indices)
  return common
    .batch(common.checkSizes(indices, "the pooling's indices", input:size()), 4)
    :to "int64"
end

layers.SpatialMaxUnpooling = {
  updateOutput = function(input, output, indices, ...)
    local y = resampling.unpool(common.batch(input, 4), places_of(input, indices), pair(...))
    common.store(output, y, input)
  end,
  updateGradInput = function(input, gradOutput, gradInput, indices, width, height)
    local places = places_of(input, indices)
    local g = common.gradient(gradOutput, { places:size(1), places:size(2), height, width })
    common.store(gradInput, resampling.unpoolBackward(g, places), input)
  end,
}

layers.SpatialUpSamplingNearest = plain(
  function(input, factor) return resampling.upsample(input, factor, "nearest") end
)

local bilinear = plain(
  function(input, height, width)
    return resampling.resize(input, pair(width, height), "bilinear", true)
  end
)

layers.SpatialUpSamplingBilinear = {
  updateOutput = bilinear.updateOutput,
  -- nn has given gradInput the input's sizes.
  updateGradInput = function(gradOutput, gradInput, _, _, _, _, ...)
    bilinear.updateGradInput(gradInput, gradOutput, gradInput, ...)
  end,
}

return layers
