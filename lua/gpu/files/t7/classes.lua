-- What is known of Torch7's classes by their names.
local classes = {}

-- The Float of torch.FloatTensor and torch.FloatStorage, and so on.
local ELEMENTS = {
  float32 = "Float",
  float64 = "Double",
  float16 = "Half",
  int64 = "Long",
  int32 = "Int",
  int16 = "Short",
  int8 = "Char",
  uint8 = "Byte",
}

-- These write a table of GPU numbers before their fields, from this version on.
local PREAMBLES = { ["nn.GPU"] = 0, ["nn.DataParallelTable"] = 2 }

---@param encoding string
---@param kind "Tensor"|"Storage"
---@param is_cuda boolean?
---@return string
function classes.name(encoding, kind, is_cuda)
  if is_cuda and encoding == "float32" then return "torch.Cuda" .. kind end
  return (is_cuda and "torch.Cuda" or "torch.") .. ELEMENTS[encoding] .. kind
end

local numeric = {}
for encoding in pairs(ELEMENTS) do
  for _, kind in ipairs { "Tensor", "Storage" } do
    numeric[classes.name(encoding, kind, false)] = { encoding, kind, false }
    numeric[classes.name(encoding, kind, true)] = { encoding, kind, true }
  end
end

--- The reverse of `name`. It gives nil for any class but a tensor's or a storage's.
---@param class string
---@return string? encoding
---@return "Tensor"|"Storage" kind
---@return boolean is_cuda
function classes.parse(class)
  local parts = numeric[class] or {}
  return parts[1], parts[2], parts[3]
end

---@param encoding string?
---@return boolean
function classes.has_encoding(encoding) return ELEMENTS[encoding] ~= nil end

---@param class string
---@param version string?
---@return boolean
function classes.has_preamble(class, version)
  return (tonumber(version or "") or 0) >= (PREAMBLES[class] or math.huge)
end

--- The containers of tds, and the tensors of other backends. Unknown classes may have one too.
---@param class string
---@return boolean
function classes.has_own_layout(class)
  return (
    class:find "^tds[._]"
    or class:find "^torch%.Cl%a*Tensor$"
    or class:find "^torch%.Z%a+Tensor$"
  ) ~= nil
end

local loaded = {}

---@param names table<string, any> by class
function classes.note_loaded(names)
  for class in pairs(names) do
    loaded[class] = true
  end
end

--- Whether any file has had the class, so that a table of that __typename is no coincidence.
---@param class any
---@return boolean
function classes.was_loaded(class) return loaded[class] == true end

return classes
