-- LSTM and GRU, composed of linear maps and elementwise operations, under PyTorch's names.
local check = require "gpu.nn.check"
local dense = require "gpu.nn.dense"
local gpu = require "gpu"
local layer = require "gpu.nn.layer"

local mul = gpu.cmul

---@class gpu.nn
local nn = {}

--- `step` takes the gates' terms from the input and from the output before, the size of a gate, and
--- the states. It returns the next states, of which the first is the output.
---@class gpu.nn.Cell
---@field gates integer
---@field states string[]
---@field step fun(input: gpu.Tensor, recurrent: gpu.Tensor, size: integer, states: table): table

local function gate(gates, nth, size) return gates:narrow(2, (nth - 1) * size + 1, size) end

---@type gpu.nn.Cell
local LSTM = {
  gates = 4, -- input, forget, candidate, output
  states = { "the hidden state", "the cell state" },
  step = function(input, recurrent, size, states)
    local terms = input + recurrent
    local open, candidate = gpu.sigmoid(terms), gpu.tanh(gate(terms, 3, size))
    local cell = mul(gate(open, 2, size), states[2]) + mul(gate(open, 1, size), candidate)
    return { mul(gate(open, 4, size), gpu.tanh(cell)), cell }
  end,
}

---@type gpu.nn.Cell
local GRU = {
  gates = 3, -- reset, update, candidate
  states = { "the hidden state" },
  step = function(input, recurrent, size, states)
    local open = gpu.sigmoid(input + recurrent)
    local candidate =
      gpu.tanh(gate(input, 3, size) + mul(gate(open, 1, size), gate(recurrent, 3, size)))
    return { candidate + mul(gate(open, 2, size), states[1] - candidate) }
  end,
}

---@param level integer
---@param direction integer
---@return string
local function suffix_of(level, direction)
  return ("_l%d%s"):format(level - 1, direction == 2 and "_reverse" or "")
end

--- One level in one direction.
---@param cell gpu.nn.Cell
---@param x gpu.Tensor length × batch × inputs
---@param states gpu.Tensor[]
---@return gpu.Tensor outputs, gpu.Tensor[] states
local function sweep(self, cell, x, states, level, direction)
  local suffix, length, outputs = suffix_of(level, direction), x:size(1), {}
  local inputs = dense.linear(x, self["weight_ih" .. suffix], self["bias_ih" .. suffix])
  local weight, bias = self["weight_hh" .. suffix], self["bias_hh" .. suffix]
  for nth = 1, length do
    local time = direction == 1 and nth or length + 1 - nth
    states = cell.step(inputs[time], dense.linear(states[1], weight, bias), self.hidden, states)
    outputs[time] = states[1]
  end
  return gpu.stack(outputs), states
end

--- Each state as sweeps × batch × hidden; zeros unless it is given.
---@param cell gpu.nn.Cell
---@param batch? integer nil for a single sequence
---@return gpu.Tensor[]
local function first_states(self, cell, batch, ...)
  local sweeps, states = self.layers * self.directions, {}
  local sizes = batch and { sweeps, batch, self.hidden } or { sweeps, self.hidden }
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

---@param cell gpu.nn.Cell
local function run(cell, self, x, ...)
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

---@class gpu.RecurrentOptions: gpu.LayerOptions
---@field layers? integer stacked on each other; 1
---@field bidirectional? boolean
---@field batchFirst? boolean inputs and outputs are batch × length × size
---@field dropout? number between layers, in training mode; 0
---@field bias? boolean true

---@param name string
---@param cell gpu.nn.Cell
---@return fun(inputs: integer, hidden: integer, options?: gpu.RecurrentOptions): gpu.Layer
local function constructor(name, cell)
  local make = layer.kind(name, function(self, ...) return run(cell, self, ...) end)
  return function(inputs, hidden, options)
    options = layer.options(options, { "layers", "bidirectional", "batchFirst", "dropout", "bias" })
    ---@type table<string, any>
    local self = {
      inputs = check.count(inputs, "the number of inputs"),
      hidden = check.count(hidden, "the hidden size"),
      layers = options.layers == nil and 1 or check.count(options.layers, "option 'layers'"),
      directions = check.boolean(options.bidirectional, "option 'bidirectional'", false) and 2 or 1,
      batchFirst = check.boolean(options.batchFirst, "option 'batchFirst'", false),
      dropout = check.number_option(options, "dropout", 0, 0, 1),
      training = true,
    }
    local has_bias = check.boolean(options.bias, "option 'bias'", true)
    local rows, bound = cell.gates * self.hidden, hidden ^ -0.5
    for level = 1, self.layers do
      for direction = 1, self.directions do
        local suffix = suffix_of(level, direction)
        for _, source in ipairs { "ih", "hh" } do
          local columns = source == "hh" and hidden
            or level == 1 and inputs
            or hidden * self.directions
          self["weight_" .. source .. suffix] = layer.uniform({ rows, columns }, bound, options)
          self["bias_" .. source .. suffix] = has_bias and layer.uniform({ rows }, bound, options)
            or nil
        end
      end
    end
    return make(self)
  end
end

--- `outputs, hidden, cell = lstm(x [, hidden, cell])`, where x is length × batch × inputs.
nn.LSTM = constructor("LSTM", LSTM)

--- `outputs, hidden = gru(x [, hidden])`, where x is length × batch × inputs.
nn.GRU = constructor("GRU", GRU)

return nn
