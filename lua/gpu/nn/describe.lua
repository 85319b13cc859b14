-- What layers and optimizers say when they are printed.
local gpu = require "gpu"
local text = require "gpu.text"
local tree = require "gpu.tree"

local describe = {}

--- Adds "name = value" for each number, boolean, string and pair, in the order of the names.
---@param words string[]
---@param settings table
local function add_settings(words, settings)
  local found = {}
  for name, value in pairs(settings) do
    local kind = type(value)
    if kind == "table" and type(value[1]) == "number" then
      found[#found + 1] = ("%s = {%s}"):format(name, table.concat(value, ", "))
    elseif kind == "number" or kind == "boolean" or kind == "string" then
      found[#found + 1] = ("%s = %s"):format(name, tostring(value))
    end
  end
  table.sort(found)
  for _, word in ipairs(found) do
    words[#words + 1] = word
  end
end

---@param model table|gpu.Tensor
---@return string # such as ": 5,130 float32 parameters on GPU 1"
local function parameters(model)
  local count, dtype, device = 0, nil, nil
  for _, tensor in ipairs((tree.leaves(model))) do
    if tensor:isFreed() then return ": freed" end
  end
  for _, tensor in ipairs((tree.distinct(model, tree.floating))) do
    if tree.frozen[tensor] ~= "buffer" then
      local its_dtype, its_device = tensor:dtype() .. " ", " on " .. text.device(tensor:device())
      count = count + tensor:nElement()
      dtype = (dtype or its_dtype) == its_dtype and its_dtype or ""
      device = (device or its_device) == its_device and its_device or " on several devices"
    end
  end
  if count == 0 then return "" end
  return (": %s %sparameter%s%s"):format(text.count(count), dtype, count > 1 and "s" or "", device)
end

---@param layer table
---@return string
local function heading(layer)
  local words = {}
  for _, name in ipairs { "weight", "bias" } do
    local tensor = layer[name]
    if gpu.isTensor(tensor) and not tensor:isFreed() then
      words[#words + 1] = name .. " " .. table.concat(tensor:size(), "x")
    end
  end
  add_settings(words, layer)
  add_settings(words, type(layer.options) == "table" and layer.options or {})
  return ("%s(%s)"):format(getmetatable(layer).__name, table.concat(words, ", "))
end

---@param layer gpu.Layer
---@return string
function describe.layer(layer) return heading(layer) .. parameters(layer) end

---@param steps (table|function)[]
---@return string
function describe.sequence(steps)
  local lines = { "nn.Sequential" .. parameters(steps) }
  for i, step in ipairs(steps) do
    local line = type(step) == "function" and require "gpu.help.functions"(step)
      or getmetatable(step).__tostring == describe.layer
        and heading(step --[[@as table]])
      or tostring(step)
    lines[i + 1] = ("%3d  %s"):format(i, (line:gsub("\n", "\n     ")))
  end
  return table.concat(lines, "\n")
end

---@param inner gpu.optim.Inner
---@return string
function describe.optimizer(inner)
  local settings, rule = inner.settings, inner.rule
  local shown = { weightDecay = settings.weightDecay }
  if rule:find "^adam" then
    shown.beta1, shown.beta2, shown.epsilon = settings.beta1, settings.beta2, settings.epsilon
  else
    shown.momentum, shown.nesterov, rule = settings.beta1, rule == "nesterov" or nil, "sgd"
  end
  local words = { "learningRate = " .. (inner.rate_tensor and "a tensor" or inner.rate) }
  add_settings(words, shown)
  return ("optim.%s(%s)%s"):format(rule, table.concat(words, ", "), parameters(inner.model))
end

return describe
