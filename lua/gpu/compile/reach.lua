-- What a function can reach other than through its arguments: upvalues, globals and their fields.
local is_tensor = require("gpu").isTensor

local reach = {}

--- The metatable of tables that are not looked into.
reach.HIDDEN = {}

---@class gpu.Reach
---@field name table<any, any> of each table, function and userdata: a key or upvalue that holds it
---@field tensors gpu.Tensor[]
---@field keys table<any, true> the objects that tables are indexed by

local OBJECT = { table = true, ["function"] = true, userdata = true }

local FOLDER = debug.getinfo(1, "S").source:match "^(.*/)compile/"

---@param value any
---@return string
local function weakness(value)
  local metatable = type(value) == "table" and debug.getmetatable(value)
  return tostring(metatable and rawget(metatable, "__mode") or "")
end

--- The module's own notes on tensors, such as which are frozen, are nothing that fn knows.
local function is_own_note(closure, upvalue)
  return weakness(upvalue) ~= ""
    and debug.getinfo(closure, "S").source:find(FOLDER or "", 1, true) == 1
end

---@param fn function|table
---@return gpu.Reach
function reach.from(fn)
  local name, tensors, keys, pending, count = {}, {}, {}, {}, 0
  local function add(value, key)
    if not OBJECT[type(value)] or name[value] ~= nil then return end
    name[value], count = key or "?", count + 1
    pending[count] = value
  end
  local function add_fields(fields)
    local metatable = debug.getmetatable(fields)
    if rawequal(metatable, reach.HIDDEN) then return end
    local mode = weakness(fields)
    local keeps_keys, keeps_values = not mode:find "k", not mode:find "v"
    for key, value in next, fields do
      if OBJECT[type(key)] then
        keys[key] = true
        if keeps_keys then add(key, name[fields]) end
      end
      if keeps_values then add(value, type(key) == "string" and key or name[fields]) end
    end
    add(metatable)
  end
  local function add_upvalues(closure)
    for i = 1, math.huge do
      local key, value = debug.getupvalue(closure, i)
      if not key then break end
      if not is_own_note(closure, value) then add(value, key) end
    end
    if getfenv then add(getfenv(closure)) end
  end

  for module, fields in pairs(package.loaded) do
    if tostring(module):find "^gpu%." and type(fields) == "table" then name[fields] = module end
  end
  add(fn)
  while count > 0 do
    local value = pending[count]
    count = count - 1
    if type(value) == "table" then
      add_fields(value)
    elseif type(value) == "function" then
      add_upvalues(value)
    elseif is_tensor(value) then
      tensors[#tensors + 1] = value
    end
  end
  return { name = name, tensors = tensors, keys = keys }
end

return reach
