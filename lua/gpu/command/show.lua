-- A value as the REPL shows it: tables are opened, and what can print itself does.
local describe_function = require "gpu.help.functions"
local gpu = require "gpu"
local text = require "gpu.text"

local MOST_ITEMS, DEEPEST, LINE_WIDTH = 100, 4, 80
-- A checkpoint is shown whole, and a model as deep as its tensors lie.
local MOST_NAMED_TENSORS, DEEPEST_TENSOR = 5000, 10

---@param value any
---@param levels integer how far down to look
---@param seen table<table, true>
---@return boolean
local function holds_tensor(value, levels, seen)
  if type(value) ~= "table" or levels == 0 or seen[value] then return gpu.isTensor(value) end
  seen[value] = true
  for _, part in pairs(value) do
    if holds_tensor(part, levels - 1, seen) then return true end
  end
  return false
end

---@param value string
---@return string
local function quote(value)
  local escapes = { ["\n"] = "\\n", ["\t"] = "\\t", ['"'] = '\\"', ["\\"] = "\\\\" }
  return '"'
    .. value:gsub(
      '[%c"\\]',
      function(character) return escapes[character] or ("\\%03d"):format(character:byte()) end
    )
    .. '"'
end

---@param value table
---@param length integer of its array part, which is left out
---@return any[]
local function sorted_keys(value, length)
  local keys, order = {}, {}
  for key in pairs(value) do
    local is_position = type(key) == "number" and key % 1 == 0 and key >= 1 and key <= length
    if not is_position then
      keys[#keys + 1] = key
      -- So that "layer10" follows "layer9".
      order[key] = tostring(key):gsub("%d+", function(n) return ("0"):rep(12 - #n) .. n end)
    end
  end
  table.sort(keys, function(a, b)
    if type(a) ~= type(b) then return type(a) < type(b) end
    if type(a) == "number" then return a < b end
    return order[a] < order[b] or order[a] == order[b] and tostring(a) < tostring(b)
  end)
  return keys
end

---@param value any
---@param depth integer
---@param open table<table, boolean?> the tables that this one is inside
---@return string
local function show(value, depth, open)
  if type(value) == "string" and depth > 0 then return quote(value) end
  if gpu.isTensor(value) and depth > 0 then return text.tensor(value) end
  if type(value) == "function" and depth == 0 and require("gpu.help.owners").of(value) then
    return "function " .. require("gpu.help.topics").find(value):match "[^\n]*"
  end
  if type(value) == "function" then return describe_function(value) end
  local meta = getmetatable(value)
  if type(value) ~= "table" or type(meta) == "table" and meta.__tostring then
    return tostring(value)
  end
  if open[value] or depth >= DEEPEST and not holds_tensor(value, DEEPEST_TENSOR - depth, {}) then
    return "{...}"
  end

  open[value] = true
  local items, keys = {}, sorted_keys(value, #value)
  local has_tensors = holds_tensor(value, 1, {})
  local most = has_tensors and #value <= MOST_ITEMS and MOST_NAMED_TENSORS or MOST_ITEMS
  for position = 1, math.min(#value + #keys, most) do
    local key, label = position, ""
    if position > #value then
      key = keys[position - #value]
      local is_name = type(key) == "string" and key:match "^[%a_][%w_]*$"
      label = (is_name and key or "[" .. show(key, DEEPEST_TENSOR, open) .. "]") .. " = "
    end
    items[position] = label .. show(value[key], depth + 1, open)
  end
  open[value] = nil
  if #value + #keys > #items then
    items[#items + 1] = ("... %d more"):format(#value + #keys - #items)
  end

  local line = table.concat(items, ", ")
  local fits = #line + 2 * depth <= LINE_WIDTH and not line:find "\n"
  if fits and not (has_tensors and #items > 1) then return "{" .. line .. "}" end
  return "{\n  " .. table.concat(items, ",\n"):gsub("\n", "\n  ") .. "\n}"
end

---@param value any
---@return string
return function(value) return show(value, 0, {}) end
