-- Reads the LuaLS annotations from the module's own source, wherever it is installed.
local ROOT = debug.getinfo(1, "S").source:match "^@(.-)help/annotations%.lua$"
local FILES = [[
  meta/device meta/tensor meta/elementwise meta/reduce meta/index meta/matmul meta/linalg
  meta/random meta/autograd meta/capture meta/files meta/exchange meta/memory meta/stream
  meta/kernel meta/group meta/help doctor/init distributed/init optim/init optim/optimizer
  nn/init nn/layer nn/dense nn/activations nn/norms nn/convolution nn/pooling nn/attention/init
  nn/images nn/recurrent nn/losses nn/model]]

--- A class's field or function, an alias, or a function's parameter or result.
---@class gpu.help.Entry
---@field name string
---@field text string
---@field type? string
---@field optional? boolean
---@field arguments? string as a field's description gives them, in front of a colon
---@field parameters? gpu.help.Entry[] of a function
---@field results? gpu.help.Entry[]
---@field note? string what holds for all the fields of its alias
---@field subject? string of its file

---@class gpu.help.Class
---@field [integer] gpu.help.Entry
---@field text string
---@field parents string[]

---@type table<string, gpu.help.Class>, table<string, gpu.help.Entry>
local classes, aliases = {}, {}

--- Cuts at the first space that is in no brackets, and follows no colon or comma.
---@param text string
---@return string type, string rest
local function split_type(text)
  local masked = text
  for _, brackets in ipairs { "%b()", "%b{}", "%b<>", "[:,] " } do
    masked = masked:gsub(brackets, function(part) return ("_"):rep(#part) end)
  end
  local length = #masked:match "^%S*"
  return text:sub(1, length), (text:sub(length + 2):gsub("^# ", ""))
end

---@param text string such as "name? type description"
---@return gpu.help.Entry
local function named(text)
  local name, mark, rest = text:match "^([^%s?]+)(%??) ?(.*)"
  local kind, description = split_type(rest)
  local bare, marks = kind:gsub("%?$", "")
  if kind:find "^fun" then
    bare, marks = kind, 0
  end
  return { name = name, type = bare, optional = mark == "?" or marks > 0, text = description }
end

--- Gives an entry the parameters and results of a `fun(...)` type.
---@param entry gpu.help.Entry
---@param kind string
local function read_function(entry, kind)
  local list, results = kind:match "^fun(%b()):? ?(.*)"
  if not list then return end
  entry.parameters, entry.results = {}, {}
  list = list:sub(2, -2)
  while list ~= "" do
    local parameter, rest = list:match "^([^,<]*%b<>[^,]*),? ?(.*)"
    if not parameter then
      parameter, rest = list:match "^([^,]*),? ?(.*)"
    end
    table.insert(entry.parameters, named((parameter:gsub(":", "", 1))))
    list = rest
  end
  if results ~= "" then
    entry.results[1] = { name = "", type = results:gsub(": any", ""), text = "" }
  end
end

---@param name string
---@return gpu.help.Class
local function class_named(name)
  classes[name] = classes[name] or { text = "", parents = {} }
  return classes[name]
end

---@return gpu.help.Entry # what the comments above a declaration have said
local function new_block() return { name = "", text = "", parameters = {}, results = {} } end

---@param source string
local function read(source)
  local subject = source:match "Type annotations for ([^\n]*)%." or source:match "^%-%- ([^\n.:]*)"
  local block, class, variables = new_block(), nil, {}
  for line in source:gsub("\n%-%-%-| ?", " "):gmatch "([^\n]*)\n" do
    local tag, rest = line:match "^%-%-%-@(%a+) ?(.*)"
    local variable, separator, name = line:match "^function (%a+)([.:])([%w_]+)"
    if not name then
      variable, name = line:match "^(%a+)%.([%w_]+) ="
    end
    if tag == "class" then
      class = class_named(rest:match "^[%w.]+")
      for parent in rest:gmatch "[:,] ([%w.]+)" do
        table.insert(class.parents, parent)
      end
      class.text, block = class.text .. block.text, new_block()
    elseif tag == "field" and class then
      local field = named(rest)
      field.subject, field.text = subject, field.text .. block.text
      class[#class + 1], block = field, new_block()
    elseif tag == "alias" then
      local alias = named(rest)
      alias.text, aliases[alias.name], block = block.text, alias, new_block()
    elseif tag == "param" then
      table.insert(block.parameters, named(rest))
    elseif tag == "return" then
      local kind, text = split_type(rest)
      table.insert(block.results, { name = "", type = kind, text = text })
    elseif tag == "type" then
      block.type = rest
    elseif tag == "overload" and rest:find "^fun%(self: [%w.]+%)" then
      block.parameters[1].optional = true
    elseif not tag and line:find "^%-%-%-" then
      block.text = block.text .. (block.text == "" and "" or " ") .. line:match "^%-%-%- ?(.*)"
    elseif not tag then
      if class and line:find "^local %a+ = {}$" then
        variables[line:match "^local (%a+)"] = class
      end
      if name then
        if separator == ":" then table.insert(block.parameters, 1, named "self any") end
        block.name, block.subject = name, subject
        table.insert(variables[variable] or class_named("gpu." .. variable), block)
      end
      block, class = new_block(), nil
    end
  end
end

for name in FILES:gmatch "%S+" do
  local file = assert(io.open(ROOT .. name .. ".lua"))
  read(file:read "*a")
  file:close()
end

for _, class in pairs(classes) do
  for _, entry in ipairs(class) do
    local alias = aliases[entry.type]
    read_function(entry, alias and alias.type or entry.type or "")
    if alias and entry.parameters then
      local arguments, text = entry.text:match "^([%w ,.%[%]]+): ?(.*)"
      entry.arguments, entry.text, entry.note = arguments, text or entry.text, alias.text
    end
  end
end

local annotations = { classes = classes, aliases = aliases }

--- A class's entries, and then those that it inherits.
---@param name string
---@return gpu.help.Entry[]
function annotations.members(name)
  local members = {}
  for _, entry in ipairs(classes[name]) do
    if not entry.name:find "^[[_][_%l]" then members[#members + 1] = entry end
  end
  for _, parent in ipairs(classes[name].parents) do
    for _, entry in ipairs(annotations.members(parent)) do
      members[#members + 1] = entry
    end
  end
  return members
end

return annotations
