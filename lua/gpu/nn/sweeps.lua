-- Runs a recurrent cell along sequences, level by level and in either direction.
local cells = require "gpu.nn.cells"
local check = require "gpu.nn.check"
local dense = require "gpu.nn.dense"
local gpu = require "gpu"
local tape = require "gpu.autograd.tape"

local sweeps = {}

--- `step` takes the gates' terms from the input and from the output before, and the states.
--- It returns the next states, of which the first is the output.
---@class gpu.nn.Cell
---@field gates integer
---@field states string[]
---@field step fun(input: gpu.Tensor, recurrent: gpu.Tensor, states: table): table

local lstm_step = tape.operation(function(input, recurrent, before)
  local hidden, after, gates = cells.lstm(input + recurrent, before)
  return hidden, after, gates, before, after
end, function(by_hidden, by_after, _, gates, before, after)
  local by_terms, by_before =
    cells.lstmBackward(by_hidden or gpu.zerosLike(after), by_after, gates, before, after)
  return by_terms, by_terms, by_before
end, 2)

local gru_step = tape.operation(function(input, recurrent, before)
  local after, gates, proposal = cells.gru(input, recurrent, before)
  return after, gates, proposal, before
end, function(by_after, _, ...) return cells.gruBackward(by_after, ...) end)

--- Under autocast the products have 16 bits, and the state keeps its own.
local function with_state(step, input, recurrent, state)
  if not tape.autocastDtype() then return step(input, recurrent, state) end
  return step(input:to(state:dtype()), recurrent:to(state:dtype()), state)
end

---@type gpu.nn.Cell
sweeps.LSTM = {
  gates = 4,
  states = { "the hidden state", "the cell state" },
  step = function(input, recurrent, states)
    return { with_state(lstm_step, input, recurrent, states[2]) }
  end,
}

---@type gpu.nn.Cell
sweeps.GRU = {
  gates = 3,
  states = { "the hidden state" },
  step = function(input, recurrent, states)
    return { with_state(gru_step, input, recurrent, states[1]) }
  end,
}

---@param level integer
---@param direction integer
---@return string
function sweeps.suffix(level, direction)
  return ("_l%d%s"):format(level - 1, direction == 2 and "_reverse" or "")
end

--- One level in one direction.
---@param cell gpu.nn.Cell
---@param x gpu.Tensor length × batch × inputs
---@param states gpu.Tensor[]
---@return gpu.Tensor outputs, gpu.Tensor[] states
local function sweep(self, cell, x, states, level, direction)
  local suffix, length, outputs = sweeps.suffix(level, direction), x:size(1), {}
  local inputs = dense.linear(x, self["weight_ih" .. suffix], self["bias_ih" .. suffix])
  local weight, bias = self["weight_hh" .. suffix], self["bias_hh" .. suffix]
  for nth = 1, length do
    local time = direction == 1 and nth or length + 1 - nth
    local after = cell.step(inputs[time], dense.linear(states[1], weight, bias), states)
    for i = 1, self.present and #after or 0 do
      after[i] = gpu.where(self.present[time]:expandAs(after[i]), after[i], states[i])
    end
    states = after
    outputs[time] = states[1]
  end
  return gpu.stack(outputs), states
end

--- Each state as sweeps × batch × hidden; zeros unless it is given.
---@param cell gpu.nn.Cell
---@param batch? integer nil for a single sequence
---@return gpu.Tensor[]
local function first_states(self, cell, batch, ...)
  local count, states = self.layers * self.directions, {}
  local sizes = batch and { count, batch, self.hidden } or { count, self.hidden }
  for i, what in ipairs(cell.states) do
    local state, like = select(i, ...), self.weight_hh_l0
    if state == nil then
      state = gpu.zeros(sizes, { dtype = like:dtype(), device = like:device() })
    elseif not check.floating(state, what):isSize(sizes) then
      check.fail("%s must be %s, but is %s", what, table.concat(sizes, "x"), check.shape(state))
    end
    states[i] = batch and state or state:unsqueeze(2)
  end
  return states
end

--- `self` has the fields of an nn.LSTM. If it has a mask `present`, of length × batch × 1, a
--- sequence keeps its states through the steps that it lacks.
---@param cell gpu.nn.Cell
---@param self table
---@param x gpu.Tensor
---@param ... gpu.Tensor? the first states
---@return gpu.Tensor outputs, gpu.Tensor hidden, gpu.Tensor? cell
function sweeps.run(cell, self, x, ...)
  local rank = check.floating(x, "the input"):dim()
  local turned = rank == 3 and self.batchFirst
  if rank < 2 or rank > 3 or x:size(-1) ~= self.inputs or x:size(turned and 2 or 1) == 0 then
    local order = self.batchFirst and "batch x length" or "length x batch"
    check.fail(
      "the input must be %s x %d, with a length of 1 or more, but is %s",
      order,
      self.inputs,
      check.shape(x)
    )
  end
  x = rank == 2 and x:unsqueeze(2) or turned and x:transpose(1, 2) or x
  local first, last = first_states(self, cell, rank == 3 and x:size(2) or nil, ...), { {}, {} }
  for level = 1, self.layers do
    if level > 1 and self.training and self.dropout > 0 then x = dense.dropout(x, self.dropout) end
    local outputs = {}
    for direction = 1, self.directions do
      local nth = (level - 1) * self.directions + direction
      local output, states =
        sweep(self, cell, x, { first[1][nth], first[2] and first[2][nth] }, level, direction)
      outputs[direction], last[1][nth], last[2][nth] = output, states[1], states[2]
    end
    x = outputs[2] and gpu.cat(outputs, 3) or outputs[1]
  end
  local function as_given(tensor) return rank == 2 and tensor:select(2, 1) or tensor end
  return turned and x:transpose(1, 2) or as_given(x),
    as_given(gpu.stack(last[1])),
    first[2] and as_given(gpu.stack(last[2]))
end

return sweeps
