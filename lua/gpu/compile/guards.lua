-- Fields of Lua tables on which a recording depends. It serves only the calls that find them as it
-- did, and leaves them as it did.
local guards = {}

---@alias gpu.Guard { owner: table, key: any, before: any, after: any }

---@type gpu.Guard[]?
local list

--- Call this before a field is read or written.
---@param owner table
---@param key any
---@return any value
function guards.add(owner, key)
  local value = rawget(owner, key)
  for i = 1, list and #list or 0 do
    if list and rawequal(list[i].owner, owner) and list[i].key == key then return value end
  end
  if list then list[#list + 1] = { owner = owner, key = key, before = value } end
  return value
end

---@return boolean
function guards.collecting() return list ~= nil end

function guards.start() list = {} end

---@return gpu.Guard[]
function guards.finish()
  local found = list or {}
  list = nil
  for _, guard in ipairs(found) do
    guard.after = rawget(guard.owner, guard.key)
  end
  return found
end

---@param found gpu.Guard[]
---@return boolean
function guards.hold(found)
  for i = 1, #found do
    local guard = found[i]
    if not rawequal(rawget(guard.owner, guard.key), guard.before) then return false end
  end
  return true
end

---@param found gpu.Guard[]
function guards.apply(found)
  for i = 1, #found do
    local guard = found[i]
    if not rawequal(guard.after, guard.before) then rawset(guard.owner, guard.key, guard.after) end
  end
end

return guards
