-- Tensors over the memory of other libraries.
local cause = require "gpu.cause"
local internal = require("gpu.native").internal

local exchange = {}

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

--- Gives a native function's error the line of the user's call.
local function checked(name, succeeded, ...)
  if succeeded then return ... end
  error(name .. ": " .. cause(...), 3)
end

---@param pointer lightuserdata|ffi.cdata*
---@return gpu.Tensor
function exchange.fromDlpack(pointer, ...)
  local tensor = checked("gpu.fromDlpack", pcall(internal.fromDlpack, plain(pointer), ...))
  return tensor
end

---@param pointer lightuserdata|ffi.cdata*
---@param dtype gpu.Dtype
---@param sizes integer[]
---@param options? gpu.PointerOptions
---@return gpu.Tensor
function exchange.fromPointer(pointer, dtype, sizes, options, ...)
  local lease, tensor = checked(
    "gpu.fromPointer",
    pcall(internal.fromPointer, plain(pointer), dtype, sizes, options, ...)
  )
  if not next(owners) then sweep_later() end
  owners[lease] = { pointer, options and options.owner } -- an FFI array owns its elements
  return tensor
end

return exchange
