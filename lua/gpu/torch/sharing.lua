-- Torch7 hands a tensor or storage to another thread as a pointer: the sender calls `retain`, and
-- the receiver torch.pushudata. Here the pointer is the key of a share (core/tensor/sharing.h).

local handle = require "gpu.torch.handle"
local internal = require("gpu.native").internal
local kinds = require "gpu.torch.kinds"
local torch = require "torch" ---@type any

local sharing = {}

---@type table<any, userdata>, table<number, any> by handle, and the handles by pointer
local shares, handles = setmetatable({}, { __mode = "k" }), setmetatable({}, { __mode = "v" })

---A storage has many handles with one pointer, of which one holds the share.
---@param object any
---@return userdata share, gpu.Tensor replica
local function share_of(object)
  local pointer = torch.pointer(object)
  local holder = handles[pointer] or object
  handles[pointer], shares[holder] = holder, shares[holder] or internal.openShare(pointer)
  return shares[holder], handle.box(holder).tensor
end

---What the classes of tensors and storages gain.
sharing.methods = {
  retain = function(self) internal.keepShare(share_of(self)) end,
  free = function(self) internal.dropShare(share_of(self)) end,
}

---Tells other threads of the tensors that this one has set or resized, and learns of theirs.
function sharing.exchange()
  for object, share in pairs(shares) do
    internal.exchangeShare(share, handle.box(object).tensor)
  end
end

-- LuaJIT before 2023 can spin for ever where a finaliser enters a compiled loop over `pairs`.
if jit then jit.off(sharing.exchange) end

local is_ours = {}
for _, kind in ipairs(kinds.all) do
  is_ours[kind.tensor], is_ours[kind.storage] = true, true
end

local pushudata = torch.pushudata

function torch.pushudata(pointer, class)
  if not is_ours[class] then return pushudata(pointer, class) end
  local object = handles[pointer]
  if not object then
    object = pushudata(pointer, class)
    handles[pointer], shares[object] = object, internal.openShare(pointer)
    local replica = internal.replicaOfShare(shares[object])
    if torch.isTensor(object) then
      handle.assign(object, replica)
    else
      torch.setenv(object, { tensor = replica })
    end
  end
  sharing.methods.free(object)
  return object
end

return sharing
