-- THNN's fused recurrent cells, on those of gpu.nn. Tensors other than the gates are batch × size.

local cells = require "gpu.nn.cells"
local check = require "gpu.nn.check"
local gpu = require "gpu"

---@param state gpu.Tensor
---@return gpu.Tensor
local function as_rows(state) return state:contiguous():view(-1, state:size(-1)) end

---@param tensor gpu.Tensor
---@param count integer how many gates it holds for each element of the state
---@param state gpu.Tensor
---@param bias? gpu.Tensor
---@return gpu.Tensor # its rows, plus the bias
local function gates_of(tensor, count, state, bias)
  if tensor:nElement() ~= count * state:nElement() then
    local problem = "a tensor is %s, but must have %d times the elements of the state, %s"
    check.fail(problem, check.shape(tensor), count, check.shape(state))
  end
  local rows = tensor:contiguous():view(-1, count * state:size(-1))
  return bias and rows + bias:contiguous():view(1, rows:size(2)):expandAs(rows) or rows
end

---cunn has the caller size these.
local function store_gates(target, gates)
  if target:nElement() ~= gates:nElement() then target:resizeAs(gates) end
  target:copy(gates)
end

local LSTMFused = {}

-- The open gates replace the input's terms, for the way back.
function LSTMFused.updateOutput(input, hidden, input_bias, hidden_bias, before, output, after)
  local terms = gates_of(input, 4, before, input_bias) + gates_of(hidden, 4, before, hidden_bias)
  local new_output, new_cell, gates = cells.lstm(terms, as_rows(before))
  input:copy(gates)
  output:resizeAs(before):copy(new_output)
  after:resizeAs(before):copy(new_cell)
end

function LSTMFused.updateGradInput(gates, by_gates, before, after, by_output, by_after, by_before)
  local by_terms, by_cell = cells.lstmBackward(
    gates_of(by_output, 1, before),
    gates_of(by_after, 1, before),
    gates_of(gates, 4, before),
    as_rows(before),
    gates_of(after, 1, before)
  )
  store_gates(by_gates, by_terms)
  by_before:resizeAs(by_output):copy(by_cell)
end

local GRUFused = {}

-- Each row of `saved` gets the three gates, the state, and the state's term of the candidate.
function GRUFused.updateOutput(input, hidden, input_bias, hidden_bias, before, output, saved)
  local state = as_rows(before)
  local after, gates, proposal = cells.gru(
    gates_of(input, 3, before, input_bias),
    gates_of(hidden, 3, before, hidden_bias),
    state
  )
  local parts = { gates, state, proposal } ---@type any
  store_gates(saved, gpu.cat(parts, 2))
  output:resizeAs(before):copy(after)
end

function GRUFused.updateGradInput(by_input, by_hidden, by_output, by_before, saved)
  local rows, size = gates_of(saved, 5, by_output), by_output:size(-1)
  local by_input_terms, by_hidden_terms, by_state = cells.gruBackward(
    as_rows(by_output),
    rows:narrow(2, 1, 3 * size),
    rows:narrow(2, 4 * size + 1, size),
    rows:narrow(2, 3 * size + 1, size)
  )
  store_gates(by_input, by_input_terms)
  store_gates(by_hidden, by_hidden_terms)
  by_before:resizeAs(by_output):copy(by_state)
end

return { LSTMFused = LSTMFused, GRUFused = GRUFused }
