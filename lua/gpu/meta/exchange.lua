---@meta
-- Type annotations for sharing memory with other libraries.

---@class gpu.PointerOptions
---@field device? gpu.Which where the memory is; the selected device by default
---@field strides? integer[] in elements; contiguous by default
---@field owner? any stays alive while the memory is in use

---@class gpu
local gpu = {}

--- Takes over a DLManagedTensorVersioned, with no copy.
---@param pointer lightuserdata|ffi.cdata*
---@return gpu.Tensor
function gpu.fromDlpack(pointer) end

--- A tensor over foreign memory, with no copy.
---@param pointer lightuserdata|ffi.cdata*
---@param dtype gpu.Dtype
---@param sizes integer[]
---@param options? gpu.PointerOptions
---@return gpu.Tensor
function gpu.fromPointer(pointer, dtype, sizes, options) end

---@class gpu.Tensor
local Tensor = {}

--- A DLManagedTensorVersioned over the same memory. The receiver must call its deleter.
---@return lightuserdata
function Tensor:toDlpack() end
