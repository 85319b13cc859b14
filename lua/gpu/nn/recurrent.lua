-- LSTM and GRU layers, whose parameters have PyTorch's names.
local check = require "gpu.nn.check"
local layer = require "gpu.nn.layer"
local sweeps = require "gpu.nn.sweeps"

---@class gpu.nn
local nn = {}

---@class gpu.RecurrentOptions: gpu.LayerOptions
---@field layers? integer stacked on each other; 1
---@field bidirectional? boolean
---@field batchFirst? boolean inputs and outputs are batch × length × size
---@field dropout? number between layers, in training mode; 0
---@field bias? boolean true

---@alias gpu.NewRecurrent
---| fun(inputs: integer, hidden: integer, options?: gpu.RecurrentOptions): gpu.Layer

---@param name string
---@param cell gpu.nn.Cell
---@return gpu.NewRecurrent
local function constructor(name, cell)
  local make = layer.kind(name, function(self, ...) return sweeps.run(cell, self, ...) end)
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
        local suffix = sweeps.suffix(level, direction)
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

--- A layer of long short-term memory. `outputs, hidden, cell = lstm(x [, hidden, cell])`, where x
--- is length × batch × inputs.
---@type gpu.NewRecurrent
nn.LSTM = constructor("LSTM", sweeps.LSTM)

--- A layer of gated recurrent units. `outputs, hidden = gru(x [, hidden])`, where x is
--- length × batch × inputs.
---@type gpu.NewRecurrent
nn.GRU = constructor("GRU", sweeps.GRU)

return nn
