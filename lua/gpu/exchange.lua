-- Tensors over the memory of other libraries.
local internal = require("gpu.native").internal
local titled = require("gpu.nn.check").titled

--- By lease, what must live while a tensor, its queued work or an export of it uses the memory.
---@type table<userdata, table>
local owners = {}

--- Drops the owners that are no longer needed at each collection, for as long as there are any.
local function sweep_later()
  local function sweep()
    for lease in pairs(owners) do
      if not internal.isLeased(lease) then owners[lease] = nil end
    end
    if next(owners) then sweep_later() end
  end
  if newproxy then
    getmetatable(newproxy(true)).__gc = sweep
  else
    setmetatable({}, { __gc = sweep })
  end
end

---@param pointer any
---@return any
local function plain(pointer)
  if type(pointer) ~= "cdata" then return pointer end
  local is_pointer, cast = pcall(require("ffi").cast, "void *", pointer)
  return is_pointer and cast or tostring(pointer)
end

---@param pointer lightuserdata|ffi.cdata*
---@return gpu.Tensor
local function from_dlpack(pointer, ...) return internal.fromDlpack(plain(pointer), ...) end

---@param pointer lightuserdata|ffi.cdata*
---@param dtype gpu.Dtype
---@param sizes integer[]
---@param options? gpu.PointerOptions
---@return gpu.Tensor
local function from_pointer(pointer, dtype, sizes, options, ...)
  local lease, tensor = internal.fromPointer(plain(pointer), dtype, sizes, options, ...)
  if not next(owners) then sweep_later() end
  owners[lease] = { pointer, options and options.owner } -- an FFI array owns its elements
  return tensor
end

return {
  fromDlpack = titled("gpu.fromDlpack", from_dlpack),
  fromPointer = titled("gpu.fromPointer", from_pointer),
}
