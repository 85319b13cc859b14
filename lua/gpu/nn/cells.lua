-- One step of an LSTM or a GRU after its products, forward and backward. All are batch × size, or
-- hold the gates side by side.
local gpu = require "gpu"

local mul = gpu.cmul

local cells = {}

---@param gates gpu.Tensor
---@param nth integer
---@param size integer
---@return gpu.Tensor
local function gate(gates, nth, size) return gates:narrow(2, (nth - 1) * size + 1, size) end

---@param gates gpu.Tensor
---@param size integer
---@return any ... a view of each of the three or four
local function split(gates, size)
  local fourth = gates:size(2) > 3 * size and gate(gates, 4, size) or nil
  return gate(gates, 1, size), gate(gates, 2, size), gate(gates, 3, size), fourth
end

---@param terms gpu.Tensor of the input, forget, candidate and output gates
---@param before gpu.Tensor the cell state
---@return gpu.Tensor hidden, gpu.Tensor after, gpu.Tensor gates
function cells.lstm(terms, before)
  local gates, size = gpu.sigmoid(terms), before:size(2)
  local input, forget, candidate, output = split(gates, size)
  candidate:tanh(gate(terms, 3, size))
  local after = mul(forget, before):addcmul(1, input, candidate)
  return gpu.tanh(after):cmul(output), after, gates
end

---@param by_hidden gpu.Tensor
---@param by_after? gpu.Tensor
---@param gates gpu.Tensor
---@param before gpu.Tensor
---@param after gpu.Tensor
---@return gpu.Tensor by_terms, gpu.Tensor by_before
function cells.lstmBackward(by_hidden, by_after, gates, before, after)
  local size = before:size(2)
  local input, forget, candidate, output = split(gates, size)
  local squashed = gpu.tanh(after)
  local by_cell = gpu.tanhGradient(mul(by_hidden, output), squashed)
  if by_after then by_cell:add(by_after) end
  local by_terms = gates.new(gates:size())
  local by_input, by_forget, by_candidate, by_output = split(by_terms, size)
  by_input:sigmoidGradient(mul(by_cell, candidate), input)
  by_forget:sigmoidGradient(mul(by_cell, before), forget)
  by_candidate:tanhGradient(mul(by_cell, input), candidate)
  by_output:sigmoidGradient(mul(by_hidden, squashed), output)
  return by_terms, mul(by_cell, forget)
end

---@param input gpu.Tensor its terms of the reset, update and candidate gates
---@param recurrent gpu.Tensor the state's
---@param before gpu.Tensor the state
---@return gpu.Tensor after, gpu.Tensor gates, gpu.Tensor proposal the state's term of the candidate
function cells.gru(input, recurrent, before)
  local size = before:size(2)
  local gates, proposal = (input + recurrent):sigmoid(), gate(recurrent, 3, size)
  local reset, update, candidate = split(gates, size)
  candidate:tanh(gpu.addcmul(gate(input, 3, size), 1, reset, proposal))
  return gpu.addcmul(candidate, 1, update, before - candidate), gates, proposal
end

---@param by_after gpu.Tensor
---@param gates gpu.Tensor
---@param proposal gpu.Tensor
---@param before gpu.Tensor
---@return gpu.Tensor by_input, gpu.Tensor by_recurrent, gpu.Tensor by_before
function cells.gruBackward(by_after, gates, proposal, before)
  local size = before:size(2)
  local reset, update, candidate = split(gates, size)
  local by_input = gates.new(gates:size())
  local by_reset, by_update, by_candidate = split(by_input, size)
  by_candidate:tanhGradient((1 - update):cmul(by_after), candidate)
  by_update:sigmoidGradient((before - candidate):cmul(by_after), update)
  by_reset:sigmoidGradient(mul(by_candidate, proposal), reset)
  local by_recurrent = by_input:clone()
  gate(by_recurrent, 3, size):cmul(reset)
  return by_input, by_recurrent, mul(by_after, update)
end

return cells
