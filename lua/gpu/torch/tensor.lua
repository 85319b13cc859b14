-- torch.CudaTensor and its kin: making, copying, converting and indexing them.

local arithmetic = require "gpu.torch.arithmetic"
local ffi = require "ffi"
local gpu = require "gpu"
local handle = require "gpu.torch.handle"
local integers = require "gpu.torch.integers"
local kinds = require "gpu.torch.kinds"
local shape = require "gpu.torch.shape"
local sharing = require "gpu.torch.sharing"
local torch = require "torch" ---@type any
local transfer = require "gpu.torch.transfer"
local truncate = require "gpu.torch.truncate"

local inner, wrap = handle.inner, handle.wrap

local Tensor = {}

-- What Torch7's CPU tensors gain too.
local converters = {}
for _, kind in ipairs(kinds.all) do
  converters[kind.converter] = function(self) return self:type(kind.tensor) end
end

for name in ("type typeAs real __tostring__"):gmatch "%S+" do
  Tensor[name] = torch.FloatTensor[name]
end
for _, real in ipairs(kinds.hostReals) do
  Tensor[real:lower()] = torch.FloatTensor[real:lower()]
end

for name, async in pairs { copy = false, copyAsync = true } do
  Tensor[name] = function(self, source)
    if inner[source] then
      inner[self]:copy(inner[source])
    elseif torch.isTensor(source) then
      transfer.upload(inner[self], source, async)
    else
      error(
        ("%s:%s: expected a tensor, not %s"):format(self:type(), name, handle.describe(source)),
        0
      )
    end
    return self
  end
end

-- As in cutorch, the clone is on the selected device: that is how scripts move a tensor.
function Tensor:clone() return self.new():resizeAs(self):copy(self) end

function Tensor:getDevice()
  if not self:storage() then return 0 end
  local device = inner[self]:device()
  return device.kind == "cpu" and 1 or device.index
end

function Tensor:data()
  if not self:storage() then return nil end
  return ffi.cast(handle.tensorKinds[getmetatable(self)].ctype .. "*", inner[self]:pointer())
end

-- nn passes this to THNN. Being a table, it is refused by the CPU's C functions, where a userdata
-- would be taken for a pointer.
Tensor.cdata = handle.box

---@param key any
---@return boolean
local function is_mask(key)
  if not torch.isTensor(key) then return false end
  if key:type():find "Long" or key:type():find "Int" then
    error(("a tensor in brackets is a mask, and cannot be a %s. Use :index"):format(key:type()), 3)
  end
  return true
end

---@param self any
---@param key any a number, a table of numbers and ranges, a LongStorage or a mask
local function get(self, key)
  if is_mask(key) then return self:maskedSelect(key) end
  local part = inner[self][torch.isStorage(key) and key:totable() or truncate(key)]
  return type(part) == "number" and part or wrap(part)
end

local function set(self, key, value)
  if is_mask(key) then
    self[type(value) == "number" and "maskedFill" or "maskedCopy"](self, key, value)
  elseif type(value) == "number" then
    local element = integers.cast(value, handle.tensorKinds[getmetatable(self)].dtype)
    inner[self][torch.isStorage(key) and key:totable() or truncate(key)] = element
  else
    get(self, type(key) == "number" and { { key } } or key):copy(value)
  end
end

---@param kind gpu.torch.Kind
---@return function
local function constructor(kind)
  local options = { dtype = kind.dtype }
  return function(first, ...)
    if type(first) == "table" and first[1] then
      return wrap(gpu.tensor(integers.cast(first, kind.dtype), options))
    end
    local self = wrap(gpu.empty({}, options))
    if first == nil or type(first) == "table" then return self end
    if torch.typename(first) == "torch.LongStorage" and ... then
      return shape.set(self, torch.getmetatable(kind.storage).new(), 1, first, ...)
    elseif torch.typename(first) == "torch.LongStorage" or type(first) == "number" then
      return shape.resize(self, first, ...)
    end
    return shape.set(self, first, ...)
  end
end

for _, kind in ipairs(kinds.all) do
  local new = constructor(kind)
  local class = torch.newmetatable(kind.tensor, nil, new, nil, function() return new() end, torch)
  for _, methods in ipairs { Tensor, shape, converters, sharing.methods } do
    for name, method in pairs(methods) do
      class[name] = method
    end
  end
  function class.__index(self, key)
    if type(key) == "string" then return class[key] end
    return get(self, key)
  end
  class.__newindex = set
  handle.tensorKinds[class], handle.classes[kind.dtype] = kind, class
  arithmetic.define(class, kind)
end

for _, real in ipairs(kinds.hostReals) do
  local class = torch.getmetatable("torch." .. real .. "Tensor")
  for name, converter in pairs(converters) do
    class[name] = converter
  end
  local copy = class.copy
  for name, async in pairs { copy = false, copyAsync = true } do
    class[name] = function(self, source)
      if not inner[source] then return copy(self, source) end
      transfer.download(self, inner[source], async)
      return self
    end
  end
end
