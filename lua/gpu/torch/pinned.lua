-- Torch7 CPU tensors whose memory is a pinned tensor of this module.
--
-- Torch7's allocators are C callbacks, which LuaJIT cannot safely serve from a finaliser or beside
-- coroutines. So the storage borrows the memory, and we keep both until no one else refers to it.

local ffi = require "ffi"
local gpu = require "gpu"
local torch = require "torch" ---@type any

local pinned = {}

---@alias gpu.torch.Loan { storage: any, memory: gpu.Tensor?, guard: userdata? }

---@type table<number, gpu.torch.Loan> by the storage's pointer
local borrowed = {}

local watching, has_collected = false, false

local function reclaim()
  for pointer, entry in pairs(borrowed) do
    if entry.storage:cdata().refcount == 1 then
      borrowed[pointer] = nil
      entry.memory:free()
    end
  end
end
if jit then jit.off(reclaim) end -- as in sharing.lua

-- Runs in each collection for as long as any storage borrows memory.
local function watch()
  reclaim()
  watching, has_collected = next(borrowed) ~= nil, true
  if watching then ffi.gc(ffi.new "char[1]", watch) end
end

---@param tensor any a Torch7 CPU tensor
local function entry_of(tensor)
  local storage = next(borrowed) and tensor:storage()
  return storage and borrowed[torch.pointer(storage)]
end

---A closing state takes its pinned memory along. Another thread that holds the storage is left with
---ordinary memory. Finalisers run newest first, so this one precedes those of what it uses.
---@param entry gpu.torch.Loan
local function guard(entry)
  local proxy = newproxy(true)
  entry.guard = proxy
  getmetatable(proxy).__gc = function()
    local storage = entry.storage
    if entry.guard ~= proxy or borrowed[torch.pointer(storage)] ~= entry then return end
    if storage:cdata().refcount == 1 then return end
    local copy = storage.new(storage:size()):copy(storage)
    local fields, owned = storage:cdata(), copy:cdata()
    fields.data, fields.flag, fields.allocator = owned.data, owned.flag, owned.allocator
    owned.data = nil
  end
end

---Points the storage at new pinned memory that starts with its present contents.
---@param entry gpu.torch.Loan
---@param dtype string
---@param count integer
local function lend(entry, dtype, count)
  local memory = gpu.empty(count, { dtype = dtype, pinned = true })
  if entry.memory and entry.memory:nElement() > 0 then
    memory:narrow(1, 1, entry.memory:nElement()):copy(entry.memory)
  end
  local fields = entry.storage:cdata()
  fields.data, fields.size, entry.memory = memory:pointer(), count, memory
  guard(entry)
end

---Torch7 refuses to grow borrowed memory, so `resize` and `resizeAs` do it first.
---@param class table
local function allow_growth(class)
  for _, name in ipairs { "resize", "resizeAs" } do
    local resize = class[name]
    class[name] = function(self, ...)
      local entry = entry_of(self)
      if entry then
        local sizes = torch.isTensor((...)) and (...):size() or ...
        local count = 1
        for _, size in ipairs(torch.isStorage(sizes) and sizes:totable() or { ... }) do
          count = count * size
        end
        count = count + self:storageOffset() - 1
        if count > entry.storage:size() then lend(entry, entry.memory:dtype(), count) end
      end
      return resize(self, ...)
    end
  end
end

local growable = {}

---@param kind gpu.torch.Kind
---@param ... any sizes, as numbers, a table or a LongStorage
---@return any
function pinned.create(kind, ...)
  local class = torch.getmetatable(kind.hostTensor)
  if not growable[class] then
    growable[class] = true
    allow_growth(class)
  end
  if has_collected then reclaim() end -- what was finalised after `watch`
  has_collected = false
  local entry = { storage = torch.getmetatable(kind.hostStorage).new(0, 0) }
  lend(entry, kind.dtype, 0)
  local tensor = class.new(entry.storage)
  borrowed[torch.pointer(entry.storage)] = entry
  if not watching then watch() end
  if type((...)) == "table" then return tensor:resize(torch.LongStorage(...)) end
  return ... and tensor:resize(...) or tensor
end

---The same elements as a tensor of this module, if they are pinned.
---@param tensor any a Torch7 CPU tensor
---@return gpu.Tensor?
function pinned.view(tensor)
  local entry = entry_of(tensor)
  if not entry then return nil end
  local sizes, strides = tensor:size():totable(), tensor:stride():totable()
  return entry.memory.new():set(entry.memory, tensor:storageOffset(), sizes, strides)
end

return pinned
