-- torch.CudaStorage and its kin.

local gpu = require "gpu"
local handle = require "gpu.torch.handle"
local integers = require "gpu.torch.integers"
local kinds = require "gpu.torch.kinds"
local sharing = require "gpu.torch.sharing"
local torch = require "torch" ---@type any

local Storage = { retain = sharing.methods.retain, free = sharing.methods.free }

---A storage of this module never shrinks, so a handle remembers the size that it was cut to.
---@param self any
---@return gpu.Tensor
local function elements(self)
  local box = handle.box(self)
  local whole = box.tensor:storage()
  return box.cutFrom == whole:nElement() and box.tensor or whole
end

---Any storage, ours or Torch7's, as a 1-D Torch7 tensor.
---@param storage any
---@return any
local function as_tensor(storage)
  if handle.storageKinds[getmetatable(storage)] then return handle.wrap(elements(storage)) end
  if not torch.isStorage(storage) then
    error("storage:copy: expected a storage, not " .. handle.describe(storage), 0)
  end
  return torch.getmetatable((torch.type(storage):gsub("Storage", "Tensor"))).new():set(storage)
end

---@param self any
---@return any a CPU storage of the same size and element
local function new_host_storage(self)
  local kind = handle.storageKinds[getmetatable(self)]
  return torch.getmetatable(kind.hostStorage).new(Storage.size(self))
end

function Storage:size() return elements(self):nElement() end
Storage.__len__ = Storage.size

function Storage:resize(count)
  local box = handle.box(self)
  box.cutFrom = box.tensor:resize(count):storage():nElement()
  return self
end

function Storage:fill(value)
  as_tensor(self):fill(value)
  return self
end

function Storage:copy(source)
  as_tensor(self):copy(as_tensor(source))
  return self
end

function Storage:elementSize() return elements(self):elementSize() end
function Storage:totable() return elements(self):totable() end
function Storage:getDevice() return as_tensor(self):getDevice() end
function Storage:data() return as_tensor(self):data() end

function Storage:__index__(key)
  if type(key) ~= "number" then return false end
  return elements(self):select(1, key), true
end

function Storage:__newindex__(key, value)
  if type(key) ~= "number" then return false end
  as_tensor(self):narrow(1, key, 1):fill(value)
  return true
end

function Storage:__tostring__()
  local text = tostring(torch.DoubleStorage(Storage.size(self)):copy(self))
  return (text:gsub("torch%.DoubleStorage", torch.type(self)))
end

-- In a file, a CUDA storage is its CPU twin under another name.
function Storage:write(file) new_host_storage(self):copy(self):write(file) end

function Storage:read(file)
  local host = new_host_storage(self)
  host:read(file)
  Storage.copy(Storage.resize(self, host:size()), host)
end

for _, kind in ipairs(kinds.all) do
  local function new(contents, more)
    local options = { dtype = kind.dtype }
    if type(contents) == "table" then
      return handle.wrapStorage(gpu.tensor(integers.cast(contents, kind.dtype), options))
    end
    if more ~= nil or (contents ~= nil and type(contents) ~= "number") then
      error(
        kind.storage .. ": expected a size or a table of numbers; to share memory, use a tensor",
        0
      )
    end
    return handle.wrapStorage(gpu.empty(contents or 0, options))
  end
  local class = torch.newmetatable(kind.storage, nil, new, nil, function() return new() end, torch)
  for name, method in pairs(Storage) do
    class[name] = method
  end
  handle.storageKinds[class] = kind
end

for _, real in ipairs(kinds.hostReals) do
  local class = torch.getmetatable("torch." .. real .. "Storage")
  local copy = class.copy
  function class:copy(source)
    return (handle.storageKinds[getmetatable(source)] and Storage.copy or copy)(self, source)
  end
end
