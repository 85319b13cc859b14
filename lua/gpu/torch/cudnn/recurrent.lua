-- cudnn.torch's recurrent layers, on the sweeps of gpu.nn. The backward pass runs them again under
-- gpu.grad, so a layer holds nothing that torch.save cannot write.

local common = require "gpu.torch.layers.common"
local define = require "gpu.torch.cudnn.class"
local gpu = require "gpu"
local handle = require "gpu.torch.handle"
local nn = require "nn" ---@type any
local packing = require "gpu.torch.cudnn.packing"
local sweeps = require "gpu.nn.sweeps"
local titled = require("gpu.nn.check").titled
local torch = require "torch" ---@type any

local inner = handle.inner

---@param activate function
---@return gpu.nn.Cell
local function plain_cell(activate)
  return {
    gates = 1,
    states = { "the hidden state" },
    step = function(input, recurrent) return { activate(input + recurrent) } end,
  }
end

local CELLS = {
  CUDNN_LSTM = sweeps.LSTM,
  CUDNN_GRU = sweeps.GRU,
  CUDNN_RNN_TANH = plain_cell(gpu.tanh),
  CUDNN_RNN_RELU = plain_cell(gpu.relu),
}

---cuDNN keeps all the matrices in one vector, sweep by sweep, and after them all the biases.
---@param self table
---@return { name: string, sweep: integer, first: integer, count: integer, sizes: integer[] }[]
local function layout(self)
  local parts, first, rows = {}, 1, CELLS[self.mode].gates * self.hiddenSize
  for _, kind in ipairs { "weight", "bias" } do
    for sweep = 1, self.numLayers * self.numDirections do
      local level = math.ceil(sweep / self.numDirections)
      local suffix = sweeps.suffix(level, sweep - (level - 1) * self.numDirections)
      local inputs = level == 1 and self.inputSize or self.hiddenSize * self.numDirections
      for _, source in ipairs { "_ih", "_hh" } do
        local columns = kind == "weight" and (source == "_ih" and inputs or self.hiddenSize) or nil
        local count = rows * (columns or 1)
        parts[#parts + 1] = {
          name = kind .. source .. suffix,
          sweep = sweep,
          first = first,
          count = count,
          sizes = { rows, columns },
        }
        first = first + count
      end
    end
  end
  return parts
end

---@param self table
---@param given { x: gpu.Tensor, weight: gpu.Tensor, hidden: gpu.Tensor, cell?: gpu.Tensor }
---@param batch_sizes? integer[] at each step, if x is packed
---@return gpu.Tensor outputs, gpu.Tensor hidden, gpu.Tensor? cell
local function run(self, given, batch_sizes)
  ---@type table<string, any>
  local layer = {
    inputs = self.inputSize,
    hidden = self.hiddenSize,
    layers = self.numLayers,
    directions = self.numDirections,
    batchFirst = self.batchFirst and not batch_sizes,
    dropout = self.dropout,
    training = self.train,
  }
  for _, part in ipairs(layout(self)) do
    layer[part.name] = given.weight:narrow(1, part.first, part.count):view(part.sizes)
  end
  if not batch_sizes then
    return sweeps.run(CELLS[self.mode], layer, given.x, given.hidden, given.cell)
  end
  local padded, present, places = packing.spread(given.x, batch_sizes)
  layer.present = present
  local outputs, hidden, cell =
    sweeps.run(CELLS[self.mode], layer, padded, given.hidden, given.cell)
  return outputs:flatten(1, 2):index(1, places), hidden, cell
end

---@param self table
---@param input any a tensor, or a packed one and its batch sizes
---@return table given, integer[]? batch_sizes
local function operands(self, input)
  local title, batch_sizes = torch.type(self), type(input) == "table" and input[2] or nil
  local x = handle.check(batch_sizes and input[1] or input, title)
  if x:dim() ~= (batch_sizes and 2 or 3) then
    error(("the input must have %d dimensions, not %d"):format(batch_sizes and 2 or 3, x:dim()), 0)
  end
  self.miniBatch = batch_sizes and batch_sizes[1] or x:size(self.batchFirst and 1 or 2)
  self.seqLength = batch_sizes and #batch_sizes or x:size(self.batchFirst and 2 or 1)
  local function state(given)
    if given then return handle.check(given, title):clone() end
    return x.new(self.numLayers * self.numDirections, self.miniBatch, self.hiddenSize):zero()
  end
  local given = { x = x:contiguous(), weight = handle.check(self.weight, title) }
  given.hidden = state(self.hiddenInput)
  given.cell = self.mode == "CUDNN_LSTM" and state(self.cellInput) or nil
  return given, batch_sizes
end

---@param target any
---@param value? gpu.Tensor
local function put(target, value)
  if value then inner[target]:resizeAs(value):copy(value) end
end

local RNN, parent = define("RNN", "nn.Module")
RNN.mode, RNN.numDirections, RNN.bidirectional = "CUDNN_RNN_RELU", 1, "CUDNN_UNIDIRECTIONAL"
RNN.packPaddedSequence, RNN.padPackedSequence = packing.pack, packing.pad

local BUFFERS =
  "output gradInput weight gradWeight reserve hiddenOutput cellOutput gradHiddenInput gradCellInput"

function RNN:__init(inputs, hidden, layers, batch_first, dropout, remember_states)
  parent.__init(self)
  self.inputSize, self.hiddenSize, self.numLayers = inputs, hidden, layers or 1
  self.batchFirst, self.rememberStates = batch_first or false, remember_states or false
  self.dropout, self.train = dropout or 0, true
  -- As fields of its own, where cudnn.torch has them.
  self.mode, self.numDirections, self.bidirectional =
    self.mode, self.numDirections, self.bidirectional
  for name in BUFFERS:gmatch "%S+" do
    self[name] = torch.CudaTensor()
  end
  self:reset()
end

function RNN:reset(bound)
  local last = table.remove(layout(self))
  bound = bound or self.hiddenSize ^ -0.5
  self.weight:resize(last.first + last.count - 1):uniform(-bound, bound)
  self.gradWeight:resizeAs(self.weight):zero()
end

function RNN:setSync(sync) self.sync = sync end

function RNN:resetStates()
  self.hiddenInput, self.cellInput, self.gradHiddenOutput, self.gradCellOutput = nil, nil, nil, nil
  self.hiddenOutput:zero()
  self.cellOutput:zero()
end

---The last call's final states start this one, unless the batch has changed its size.
local function remember(self, input)
  local batch = type(input) == "table" and input[2][1] or input:size(self.batchFirst and 1 or 2)
  local function kept(state)
    return state:dim() == 3 and state:size(2) == batch and state:clone() or nil
  end
  self.hiddenInput, self.cellInput = kept(self.hiddenOutput), kept(self.cellOutput)
end

RNN.updateOutput = titled("cudnn.RNN", function(self, input)
  if self.rememberStates then remember(self, input) end
  local given, batch_sizes = operands(self, input)
  self.dropoutDraws = self.dropout > 0 and gpu.getRNGState(given.x:device()) or nil
  local outputs, hidden, cell = run(self, given, batch_sizes)
  put(self.output, outputs)
  put(self.hiddenOutput, hidden)
  put(self.cellOutput, cell)
  self.reserve = self.weight.new()
  return self.output
end)

local differentiate = gpu.grad(function(given, self, batch_sizes, gradients)
  local total
  for i, result in ipairs { run(self, given, batch_sizes) } do
    local gradient = inner[gradients[i]]
    if gradient then
      local term = result:dot(common.checkSizes(gradient, "a gradient", result:size()):detach())
      total = total and total + term or term
    end
  end
  return total
end)

RNN.updateGradInput = titled("cudnn.RNN", function(self, input, gradOutput)
  local given, batch_sizes = operands(self, input)
  handle.check(gradOutput, "gradOutput")
  local gradients = { gradOutput, self.gradHiddenOutput, self.gradCellOutput }
  local device = given.x:device()
  local resumed = self.dropoutDraws and gpu.getRNGState(device)
  if resumed then gpu.setRNGState(self.dropoutDraws, device) end -- to drop the same units
  local succeeded, by = pcall(differentiate, given, self, batch_sizes, gradients)
  if resumed then gpu.setRNGState(resumed, device) end
  if not succeeded then error(by, 0) end
  if self.gradInput then put(self.gradInput, by.x) end
  put(self.gradHiddenInput, by.hidden)
  put(self.gradCellInput, by.cell)
  self.reserve = handle.wrap(by.weight)
  return self.gradInput
end)

-- `reserve` holds the weight's gradient from updateGradInput.
function RNN:accGradParameters(input, gradOutput, scale)
  if not (self.reserve and self.reserve:isSameSizeAs(self.weight)) then
    self:updateGradInput(input, gradOutput)
  end
  self.gradWeight:add(self.gradWeight, scale or 1, self.reserve)
end

-- For each sweep, a view of each gate's part of the weight: the input's, and then the state's.
for method, kind in pairs { weights = "^weight", biases = "^bias" } do
  RNN[method] = function(self)
    local found = {}
    for _, part in ipairs(layout(self)) do
      if part.name:find(kind) then
        found[part.sweep] = found[part.sweep] or {}
        local gates = self.weight:narrow(1, part.first, part.count):chunk(CELLS[self.mode].gates)
        for _, gate in ipairs(gates) do
          table.insert(found[part.sweep], gate)
        end
      end
    end
    return found
  end
end

function RNN:clearState()
  nn.utils.clear(self, "reserve")
  return parent.clearState(self)
end

for name, mode in pairs {
  RNNReLU = "CUDNN_RNN_RELU",
  RNNTanh = "CUDNN_RNN_TANH",
  LSTM = "CUDNN_LSTM",
  BLSTM = "CUDNN_LSTM",
  GRU = "CUDNN_GRU",
  BGRU = "CUDNN_GRU",
} do
  local class = define(name, "cudnn.RNN")
  class.mode = mode
  if name:find "^B" then
    class.numDirections, class.bidirectional = 2, "CUDNN_BIDIRECTIONAL"
  end
end
