-- The objects that Torch7 sees. Each is a Torch userdata, whose environment is a box that holds a
-- tensor of this module.
--
-- torch.pointer reads the userdata's 8 bytes, and sharing and serialisation key on the result. Ours
-- are odd, so that none is the address of a real object.

local internal = require("gpu.native").internal
local kinds = require "gpu.torch.kinds"
local torch = require "torch" ---@type any

local getenv, setenv, pushudata = torch.getenv, torch.setenv, torch.pushudata
local follow_torch7, new_handle = internal.followTorch7, internal.newHandle

local handle = {}

---The kind of each of our classes, by its metatable.
---@type table<table, gpu.torch.Kind>, table<table, gpu.torch.Kind>
local tensorKinds, storageKinds = {}, {}
handle.tensorKinds, handle.storageKinds = tensorKinds, storageKinds

---@type fun(object: any): { tensor: gpu.Tensor, cutFrom: integer? }
handle.box = getenv

---The tensor inside each tensor handle; nil for any other value. The box is what keeps it alive,
---but LuaJIT compiles this look-up, and not the call that fetches the box.
---@type table<any, gpu.Tensor>
local inner = setmetatable({}, { __mode = "kv" })
handle.inner = inner

---From now on the tensor and its views follow Torch7's rules for shapes and results.
---@param object any a tensor handle
---@param tensor gpu.Tensor
---@return any object
function handle.assign(object, tensor)
  follow_torch7(tensor)
  setenv(object, { tensor = tensor })
  inner[object] = tensor
  return object
end

---@param tensor gpu.Tensor
---@return gpu.torch.Kind
local function kind_of(tensor)
  return kinds.byDtype[tensor:dtype()]
    or error(
      ("gpu.torch: Torch7 has no %s type; convert with :to('float32')"):format(tensor:dtype()),
      0
    )
end

---The same view as an object of its own, which `resize` and `set` change apart from the original.
---@param tensor gpu.Tensor
---@return gpu.Tensor
function handle.alias(tensor) return tensor.new():set(tensor) end

---@type table<string, table> the classes of tensors, by dtype
local classes = {}
handle.classes = classes

---@param tensor gpu.Tensor
---@return any
function handle.wrap(tensor)
  local object = new_handle(tensor, { tensor = tensor }, classes) or kind_of(tensor)
  inner[object] = tensor
  return object
end

---All handles of one storage have the same pointer.
---@param whole gpu.Tensor a 1-D tensor over the whole storage, which the handle keeps
---@return userdata
function handle.wrapStorage(whole)
  local object = pushudata(4 * whole:storageId() + 3, kind_of(whole).storage)
  setenv(object, { tensor = whole })
  return object
end

---@param value any
---@return string
function handle.describe(value) return value == nil and "nil" or "a " .. torch.type(value) end

---@param value any
---@param call string names the caller in the error
---@return gpu.Tensor
function handle.check(value, call)
  if inner[value] then return inner[value] end
  local remedy = torch.isTensor(value) and "; convert it with :cuda()" or ""
  error(("%s: expected a CUDA tensor, not %s%s"):format(call, handle.describe(value), remedy), 0)
end

return handle
