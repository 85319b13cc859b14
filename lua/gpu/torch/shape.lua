-- The methods that describe or change which elements a CUDA tensor views.

local handle = require "gpu.torch.handle"
local torch = require "torch" ---@type any
local truncate = require "gpu.torch.truncate"

local inner = handle.inner

local Tensor = {}

---@param value any
---@return boolean
local function is_sizes(value) return torch.typename(value) == "torch.LongStorage" end

---Torch7 has no dimension of size 0: the first size that is not positive ends the list.
---@param sizes integer[]
---@return integer[]
local function trim(sizes)
  local kept = {}
  for i, size in ipairs(sizes) do
    if type(size) == "number" and size < 1 then break end
    kept[i] = truncate(size)
  end
  return kept
end

---Reads `sizes [, strides]` as LongStorages, or `size [, stride [, size ...]]` as numbers. A stride
---that is missing or negative is the contiguous one.
---@return integer[] sizes, integer[] strides
local function read_layout(first, ...)
  local sizes, given = {}, {}
  if is_sizes(first) then
    sizes, given = first:totable(), ... and (...):totable() or {}
  else
    for i, number in ipairs { first, ... } do
      table.insert(i % 2 == 1 and sizes or given, number)
    end
  end
  sizes = trim(sizes)
  local strides = {}
  for i = #sizes, 1, -1 do
    local contiguous = i < #sizes and sizes[i + 1] * strides[i + 1] or 1
    strides[i] = given[i] and given[i] >= 0 and given[i] or contiguous
  end
  return sizes, strides
end

---Torch7 grows a storage to fit a view of it.
---@param storage gpu.Tensor
---@param offset integer
---@return gpu.Tensor
local function view(storage, offset, ...)
  local sizes, strides = read_layout(...)
  local last = offset
  for i, size in ipairs(sizes) do
    last = last + (size - 1) * strides[i]
  end
  if #sizes > 0 and last > storage:nElement() then storage:resize(last) end
  return storage:set(storage, #sizes > 0 and offset or 1, sizes, strides)
end

-- The handle gets another tensor, since the source may be on another device.
function Tensor:set(source, offset, ...)
  local kind, class = handle.tensorKinds[getmetatable(self)], getmetatable(source)
  if source == nil then return handle.assign(self, inner[self].new()) end
  if handle.tensorKinds[class] == kind then
    return handle.assign(self, handle.alias(inner[source]))
  end
  if handle.storageKinds[class] ~= kind then
    local problem = "%s:set: expected a %s or a %s, not %s"
    error(problem:format(kind.tensor, kind.tensor, kind.storage, handle.describe(source)), 0)
  end
  local whole = handle.box(source).tensor:storage()
  return handle.assign(
    self,
    offset and view(whole, truncate(offset), ...) or view(whole, 1, source:size())
  )
end

function Tensor:resize(first, ...)
  if is_sizes(first) and ... then
    return handle.assign(self, view(inner[self]:storage(), inner[self]:storageOffset(), first, ...))
  end
  inner[self]:resize(trim(is_sizes(first) and first:totable() or { first, ... }))
  return self
end

function Tensor:resizeAs(other)
  inner[self]:resizeAs(handle.check(other, "resizeAs"))
  return self
end

for _, name in ipairs { "size", "stride" } do
  Tensor[name] = function(self, dimension)
    local tensor = inner[self]
    if type(dimension) == "number" then return tensor[name](tensor, dimension) end
    return torch.LongStorage(tensor[name](tensor))
  end
end
Tensor.__len__ = Tensor.size

function Tensor:storage()
  local whole = inner[self]:storage()
  return whole:nElement() > 0 and handle.wrapStorage(whole) or nil
end

-- Torch7 writes these in Lua, on `set` and `narrow`, for any tensor type.
for name in ("repeatTensor split chunk"):gmatch "%S+" do
  Tensor[name] = torch[name]
end

function Tensor:write(file)
  file:writeInt(self:dim())
  file:writeLong(self:size())
  file:writeLong(self:stride())
  file:writeLong(self:storageOffset())
  file:writeObject(self:storage())
end

function Tensor:read(file)
  local dimensions = file:readInt()
  local sizes, strides = file:readLong(dimensions), file:readLong(dimensions)
  local offset, storage = file:readLong(), file:readObject()
  if storage then self:set(storage, offset, sizes, strides) end
end

return Tensor
