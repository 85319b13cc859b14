-- Finds the help for a name or a value, and the names that are near an unknown one.
local annotations = require "gpu.help.annotations"
local foreign = require "gpu.help.foreign"
local owners = require "gpu.help.owners"
local pages = require "gpu.help.pages"

local topics = {}

local MOST_SUGGESTIONS = 6

topics.INTRODUCTION = [[
help "topk"  help(gpu.matmul)   a function's arguments, and what it does
help "gpu"   help "Tensor"      every function; every method
help "linalg", "nn", "optim"    linear algebra, layers and optimizers
help(x)                         what a tensor, layer, stream or graph can do
help "arange"                   our name for one of NumPy's or PyTorch's

Everything counts from 1. x:add(y) works in place; x + y makes a new tensor.
a * b is the matrix product. Layers need nn = require "gpu.nn".]]

--- Each entry once, with all that have it.
---@type { entry: gpu.help.Entry, owners: gpu.help.Owner[] }[]
local all = {}
do
  local known = {}
  for _, owner in ipairs(owners.list) do
    for _, entry in ipairs(annotations.members(owner.class)) do
      if not known[entry] and entry.name ~= "linalg" then
        known[entry] = { entry = entry, owners = {} }
        all[#all + 1] = known[entry]
      end
      if known[entry] then table.insert(known[entry].owners, owner) end
    end
  end
end

---@param a string
---@param b string
---@return integer # how many letters must be added, dropped, changed or swapped
local function distance(a, b)
  local rows = {}
  for i = 0, #a do
    rows[i] = { [0] = i }
    for j = 1, #b do
      local cost = j
      if i > 0 then
        local change = a:byte(i) == b:byte(j) and 0 or 1
        cost = math.min(rows[i - 1][j] + 1, rows[i][j - 1] + 1, rows[i - 1][j - 1] + change)
      end
      if i > 1 and j > 1 and a:sub(i - 1, i) == b:sub(j - 1, j):reverse() then
        cost = math.min(cost, rows[i - 2][j - 2] + 1)
      end
      rows[i][j] = cost
    end
  end
  return rows[#a][#b]
end

---@param name string
local function folded(name) return (name:lower():gsub("_", "")) end

--- The names that differ only in style, or else by a slip, or else the ones that speak of the word.
---@param word string
---@param preferred? string the word of the owner in which it was sought
---@return string[]
local function near(word, preferred)
  word = folded(word)
  local slips = #word < 4 and 0 or #word < 8 and 1 or 2
  ---@type (fun(name: string, text: string): any)[]
  local tests = {
    function(name) return name == word end,
    function(name) return math.abs(#name - #word) <= slips and distance(name, word) <= slips end,
    function(name) return #word > 2 and name:find(word, 1, true) end,
    function(_, text) return not preferred and #word > 3 and text:lower():find(word, 1, true) end,
  }
  for _, is_near in ipairs(tests) do
    local names = {}
    for _, topic in ipairs(all) do
      local entry, owner = topic.entry, topic.owners[1]
      if #names < MOST_SUGGESTIONS and is_near(folded(entry.name), entry.text) then
        if topic.owners[2] and topic.owners[2].word == preferred then owner = topic.owners[2] end
        names[#names + 1] = (entry.parameters and owner.prefix or owner.prefix:gsub(":", "."))
          .. entry.name
      end
    end
    if #names > 0 then return names end
  end
  return {}
end

---@param name string
---@param word? string of the only owner to look in
---@return string[]
local function pages_of(name, word)
  local found = {}
  for _, topic in ipairs(all) do
    for _, owner in ipairs(topic.entry.name == name and topic.owners or {}) do
      if not word or owner.word == word then
        found[#found + 1] = pages.member(topic.entry, topic.owners)
        break
      end
    end
  end
  return found
end

--- What to write in place of a name that we lack.
---@param name string
---@param owner? string the word of the module or type in which it was sought
---@return string?
function topics.pointer(name, owner)
  if owner and #pages_of(name, owner) > 0 then return nil end
  if foreign[name] then return ("For %s, use %s."):format(name, foreign[name]) end
  local names = near(name, owner)
  if #names > 0 then return ("Did you mean %s?"):format(table.concat(names, ", ")) end
end

---@param query string such as "topk", "x:view", "optim.adamw" or "gpu.nn"
---@return string? text, string? complaint
local function by_name(query)
  local path = query:gsub("%s", ""):gsub("%(.*", "")
  local name = path:match "[^.:]*$"
  local word = path:sub(1, -#name - 1):lower():match "(%w+)[.:]$"
  local found = word and pages_of(name, word == "x" and "tensor" or word) or {}
  if #found > 0 then return table.concat(found, "\n\n") end
  found = pages_of(name)
  for _, owner in ipairs(owners.list) do
    local is_named = owner.word == name:lower() and (#found == 0 or owner.word ~= "tensor")
    if is_named then found[#found + 1] = pages.owner(owner) end
  end
  if #found > 0 then return table.concat(found, "\n\n") end
  local pointer = topics.pointer(name, word) or 'For all the names, ask for help on "gpu".'
  return nil, ('there is no "%s". %s'):format(query:sub(1, 80):gsub("%c", "?"), pointer)
end

--- The help for a name, a function, a module, or a value of one of our types.
---@param topic any
---@return string? text, string? complaint
function topics.find(topic)
  if type(topic) == "string" then return by_name(topic) end
  if type(topic) == "function" then
    local owner, name = owners.of(topic)
    if owner and name then return pages_of(name, owner.word)[1] end
    if pcall(require("gpu").graphs, topic) then return by_name "gpu.compile" end
    return nil, "that function is not one of this module's"
  end
  local metatable = getmetatable(topic)
  local class = type(metatable) == "table" and rawget(metatable, "__name")
  for _, owner in ipairs(owners.list) do
    local is_its = rawequal(topic, owner.members) or metatable == owner.members
    if is_its or class == owner.class then return pages.owner(owner) end
  end
  if type(class) == "string" and class:find "^nn%." then return by_name(class) end
  local given = topic == nil and "nil" or "a " .. type(topic)
  return nil, ('there is none for %s. Give a name in quotes, as in help "topk"'):format(given)
end

return topics
