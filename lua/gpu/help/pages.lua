-- Lays out the help for one name, or for a module or type.
local annotations = require "gpu.help.annotations"

local pages = {}

local WIDTH, MOST_LISTED, WIDEST_TYPE = 80, 50, 24
-- A shared function is shown as a method too where its first argument is one of these.
local RECEIVERS = { x = true, y = true, g = true, a = true }

---@param text string
---@return integer # in characters
local function width(text) return #text:gsub("[\128-\191]", "") end

---@param text string
---@param size integer
local function padded(text, size) return text .. (" "):rep(size - width(text)) end

---@param lines string[]
---@param start string of the first line; the others are indented as far
---@param text string
local function add_wrapped(lines, start, text)
  local line, indent = start, width(start)
  for word in text:gmatch "[^ ]+" do
    if width(line) > indent and width(line) + width(word) > WIDTH then
      lines[#lines + 1], line = line:sub(1, -2), (" "):rep(indent)
    end
    line = line .. word .. " "
  end
  lines[#lines + 1] = line:gsub(" +$", "")
end

---@param lines string[]
---@param rows string[][] each a name, a type and a description
local function add_columns(lines, rows)
  local first, second = 0, 0
  for _, row in ipairs(rows) do
    first = math.max(first, width(row[1]))
    if width(row[2]) <= WIDEST_TYPE then second = math.max(second, width(row[2])) end
  end
  for _, row in ipairs(rows) do
    local start = "  " .. padded(row[1], first + 2)
    if width(row[2]) > second then
      add_wrapped(lines, start, row[2])
      if row[3] ~= "" then add_wrapped(lines, (" "):rep(first + second + 6), row[3]) end
    else
      add_wrapped(lines, start .. padded(row[2], second > 0 and second + 2 or 0), row[3])
    end
  end
end

---@param kind string
---@return string # with aliases spelled out, and without the module's name
local function plain(kind)
  kind = kind:gsub("gpu%.%a+", function(name)
    local alias = annotations.aliases[name]
    return alias and alias.type
  end)
  return (kind:gsub("gpu%.%a*Options", "table"):gsub("gpu%.", ""):gsub("%f[%w]T%f[%W]", "any"))
end

--- In an annotation, a value by itself is the default.
---@param text string
local function with_default(text)
  text = (text .. "; "):gsub("(.-); ", function(clause)
    local is_value = tonumber(clause) or clause == "true" or clause:find '^"%w+"$'
    return clause .. (is_value and " by default; " or "; ")
  end)
  return text:sub(1, -3)
end

---@param entry gpu.help.Entry
---@return string # its description, as a sentence
local function sentence(entry)
  local starts_with_word = entry.text:find "^%l%l+[ ;,]" or entry.text:find "^a %l%l"
  local text = starts_with_word and entry.text:gsub("^%l", string.upper) or entry.text
  return text:find "%.$" and text or text .. "."
end

---@param entry gpu.help.Entry a function
---@return string # such as "a, b [, options]"
local function arguments(entry)
  if entry.arguments then return entry.arguments end
  local text, depth = "", 0
  for i, parameter in ipairs(entry.parameters) do
    -- There an alias's `...` stands for a result in front, of which its note tells.
    if parameter.name == "..." and entry.note then break end
    depth = depth + (parameter.optional and 1 or 0)
    local start = parameter.optional and (i > 1 and " [, " or "[") or i > 1 and ", " or ""
    text = text .. start .. parameter.name
  end
  return text .. ("]"):rep(depth)
end

---@param owner gpu.help.Owner
---@param entry gpu.help.Entry
---@return string? # nil for a method that takes no tensor of its own, as `x:zeros` does not
local function signature(owner, entry)
  if not entry.parameters then return owner.prefix:gsub(":", ".") .. entry.name end
  local list = arguments(entry)
  if owner.prefix:find "%.$" then return ("%s%s(%s)"):format(owner.prefix, entry.name, list) end
  local receiver, rest = list:match "^(%w*),? ?(.*)"
  if entry.name == "new" then return ("x.new(%s)"):format(list) end
  if owner.word ~= "tensor" or receiver == "self" then
    receiver = owner.prefix:sub(1, -2)
  elseif not RECEIVERS[receiver] then
    return nil
  end
  return ("%s:%s(%s)"):format(receiver, entry.name, (rest:gsub("^%[, ", "[")))
end

--- Adds a row for a parameter or result, and for each field of its class if that is plain data.
---@param rows string[][]
---@param label string
---@param part gpu.help.Entry
local function add_part(rows, label, part)
  local kind = part.type or ""
  local class = kind:match "gpu%.%a*Options" or label == "returns" and kind:match "^gpu%.%a+$"
  local fields = annotations.classes[class] and class ~= "gpu.Layer" and annotations.members(class)
  for _, field in ipairs(fields or {}) do
    if field.parameters and label == "returns" then fields = false end
  end
  local text = fields and part.text == "" and annotations.classes[class].text or part.text
  rows[#rows + 1] = { label, fields and "table" or plain(kind), with_default(text) }
  for _, field in ipairs(fields or {}) do
    rows[#rows + 1] = { "  " .. field.name, plain(field.type), with_default(field.text) }
  end
end

---@param entry gpu.help.Entry
---@param owners gpu.help.Owner[] that share it
---@return string
function pages.member(entry, owners)
  local lines, rows = {}, {}
  for _, owner in ipairs(owners) do
    lines[#lines + 1] = signature(owner, entry)
  end
  if entry.text ~= "" then add_wrapped(lines, "  ", sentence(entry)) end
  if entry.note and entry.note ~= "" then add_wrapped(lines, "  ", entry.note) end
  if not entry.parameters then
    rows[1] = { "is", plain(entry.type), "" }
  elseif entry.arguments then
    local options = entry.arguments:find "options"
      and { name = "", type = "gpu.Options", text = "" }
    if options then add_part(rows, "options", options) end
  elseif not entry.note or #entry.parameters > 2 then
    local is_method = owners[1].prefix:find ":$"
    for i = is_method and 2 or 1, #entry.parameters do
      add_part(rows, entry.parameters[i].name, entry.parameters[i])
    end
    for i, result in ipairs(entry.results) do
      add_part(rows, i == 1 and "returns" or "and", result)
    end
  end
  if #rows > 0 then lines[#lines + 1] = "" end
  add_columns(lines, rows)
  return table.concat(lines, "\n")
end

--- A line for each member; or if they are many, their names by subject.
---@param owner gpu.help.Owner
---@return string
function pages.owner(owner)
  local members, rows, row_of = annotations.members(owner.class), {}, {}
  local lines = { owner.class == "gpu.Linalg" and "gpu.linalg" or owner.class }
  add_wrapped(lines, "  ", annotations.classes[owner.class].text)
  lines[#lines + 1] = ""
  for _, entry in ipairs(members) do
    if #members <= MOST_LISTED then
      local summary = entry.text:match "^(.-)%. " or entry.text:gsub("%.$", "")
      local name = entry.parameters and owner.prefix or owner.prefix:gsub(":", ".")
      rows[#rows + 1] = { name .. entry.name, "", summary:gsub("^%u%f[%l ]", string.lower) }
    elseif row_of[entry.subject] then
      row_of[entry.subject][2] = row_of[entry.subject][2] .. " " .. entry.name
    else
      rows[#rows + 1] = { entry.subject, entry.name }
      row_of[entry.subject] = rows[#rows]
    end
  end
  if #members <= MOST_LISTED then add_columns(lines, rows) end
  for _, row in ipairs(#members > MOST_LISTED and rows or {}) do
    lines[#lines + 1] = "  " .. row[1]:gsub("^%l", string.upper) .. ":"
    add_wrapped(lines, "    ", row[2])
  end
  return table.concat(lines, "\n")
end

return pages
