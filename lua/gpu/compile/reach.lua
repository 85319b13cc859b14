-- What a function can reach besides its tensor arguments: upvalues, globals and their fields.
local frozen = require("gpu.tree").frozen
local is_tensor = require("gpu").isTensor
local layout = require("gpu.native").internal.layout

local reach = {}

--- The metatable of tables that are not looked into.
reach.HIDDEN = {}

---@class gpu.Reach
---@field name table<any, any> of each table, function and userdata: a key or upvalue that holds it
---@field owner table<any, table|function> on a shortest path, what holds each...
---@field key table<any, any> ...and under which key; false for the globals or a metatable
---@field aliases table<any, gpu.Link[]> the other fields and upvalues that hold each
---@field tensors gpu.Tensor[] the nearest first
---@field keys table<any, true> the objects that tables are indexed by

---@alias gpu.Link { [1]: table|function, [2]: any, [3]: any } an owner, a key and a value

local START = {}
local OBJECT = { table = true, ["function"] = true, userdata = true }

local FOLDER = debug.getinfo(1, "S").source:match "^(.*/)compile/"

---@param value any
---@return string
local function weakness(value)
  local metatable = type(value) == "table" and debug.getmetatable(value)
  return tostring(metatable and rawget(metatable, "__mode") or "")
end

---@param source string as debug.getinfo gives it
---@return boolean
function reach.is_own(source) return FOLDER ~= nil and source:sub(1, #FOLDER) == FOLDER end

--- The module's own notes on tensors, such as which are frozen, are nothing that fn knows.
local function is_own_note(closure, upvalue)
  return weakness(upvalue) ~= "" and reach.is_own(debug.getinfo(closure, "S").source)
end

--- An optimizer keeps its state in a closure of ours, under a key that nobody else has.
local function is_private(key, value)
  return OBJECT[type(key)]
    and type(value) == "function"
    and reach.is_own(debug.getinfo(value, "S").source)
end

---@param roots any[] such as a function
---@return gpu.Reach
function reach.from(roots)
  local name, owner, key_of, tensors, keys, queue, count = {}, {}, {}, {}, {}, {}, 0
  local aliases = {}
  local function add(value, holder, key, called)
    if not OBJECT[type(value)] then return end
    if name[value] ~= nil then
      -- Nearly everything leads to the globals, and whatever holds a root, it is the one in use.
      if key and not rawequal(value, _G) and owner[value] ~= START then
        aliases[value] = aliases[value] or {}
        table.insert(aliases[value], { holder, key, value })
      end
      return
    end
    count = count + 1
    queue[count], owner[value], key_of[value] = value, holder, key
    name[value] = called or name[holder] or "?"
  end
  local function add_fields(fields)
    local metatable, mode = debug.getmetatable(fields), weakness(fields)
    if rawequal(metatable, reach.HIDDEN) then return end
    local keeps_keys, keeps_values = not mode:find "k", not mode:find "v"
    for key, value in next, fields do
      local is_object = OBJECT[type(key)]
      if is_object then keys[key] = true end
      if is_object and keeps_keys then add(key, fields) end
      if keeps_values then
        add(value, fields, not is_private(key, value) and key or nil, type(key) == "string" and key)
      end
    end
    add(metatable, fields, false)
  end
  local function add_upvalues(closure)
    for i = 1, math.huge do
      local called, value = debug.getupvalue(closure, i)
      if not called then break end
      if not is_own_note(closure, value) then add(value, closure, i, called) end
    end
    if getfenv then add(getfenv(closure), closure, false) end
  end

  for module, fields in pairs(package.loaded) do
    if tostring(module):find "^gpu%." and type(fields) == "table" then name[fields] = module end
  end
  for _, root in ipairs(roots) do
    add(root, START, false)
  end
  for _, value in ipairs(queue) do
    if type(value) == "table" then
      add_fields(value)
    elseif type(value) == "function" then
      add_upvalues(value)
    elseif is_tensor(value) then
      tensors[#tensors + 1] = value
    end
  end
  return {
    name = name,
    owner = owner,
    key = key_of,
    aliases = aliases,
    tensors = tensors,
    keys = keys,
  }
end

--- All fields and upvalues that lead to some tensors, since fn may have gone by any of them. What
--- is private, as an optimizer's state is, is its owner's business.
---@param reached gpu.Reach
---@param tensors gpu.Tensor[]
---@return gpu.Link[]
function reach.links(reached, tensors)
  local links, is_named, visited = {}, { [START] = true }, {}
  local function add(value)
    if is_named[value] == nil then
      local owner, key = reached.owner[value], reached.key[value]
      is_named[value] = add(owner) and key ~= nil
      if is_named[value] and key then links[#links + 1] = { owner, key, value } end
      visited[#visited + 1] = value
    end
    return is_named[value]
  end
  for _, tensor in ipairs(tensors) do
    add(tensor)
  end
  for _, value in ipairs(visited) do
    for _, link in ipairs(reached.aliases[value] or {}) do
      if add(link[1]) then links[#links + 1] = link end
    end
  end
  return links
end

local function are_one_view(a, b)
  if not (is_tensor(a) and is_tensor(b)) or frozen[a] ~= frozen[b] then return false end
  local _, hash = layout(a)
  return hash ~= nil and hash == select(2, layout(b))
end

---@param links gpu.Link[]
---@return boolean
function reach.are_intact(links)
  for i = 1, #links do
    local owner, key = links[i][1], links[i][2]
    local value
    if type(owner) == "table" then
      value = rawget(owner, key)
    else
      value = select(2, debug.getupvalue(owner, key))
    end
    if not (rawequal(value, links[i][3]) or are_one_view(value, links[i][3])) then return false end
  end
  return true
end

return reach
