---@meta
-- Type annotations for sharing memory with other libraries.

---@class gpu.PointerOptions
---@field device? gpu.Which where the memory is; the selected device by default
---@field strides? integer[] in elements; contiguous by default
---@field owner? any stays alive while the memory is in use

---@class gpu
---@field fromDlpack fun(pointer: lightuserdata|ffi.cdata*): gpu.Tensor takes over a DLManagedTensorVersioned, with no copy
---@field fromPointer fun(pointer: lightuserdata|ffi.cdata*, dtype: gpu.Dtype, sizes: integer[], options?: gpu.PointerOptions): gpu.Tensor a tensor over foreign memory

---@class gpu.Tensor
---@field toDlpack fun(x: gpu.Tensor): lightuserdata a DLManagedTensorVersioned over the same memory, whose deleter the receiver calls
