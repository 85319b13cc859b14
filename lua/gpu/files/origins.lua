-- What a file said about a loaded value that the value cannot hold, for when it is saved again.
-- An origin must not lead back to its value, or Lua 5.1 would collect neither.

---@class gpu.Origin
--- Of a tensor:
---@field encoding string? its type in the file, where that is no dtype
---@field is_scalar boolean? whether it had no dimensions
---@field big_endian boolean?
---@field fortran_order boolean?
--- Of a tensor from a .t7:
---@field is_cuda boolean?
---@field is_storage boolean?
---@field whole gpu.T7Whole?
---@field spare { storage: gpu.Tensor, offset: integer }? what an empty one would grow into
--- Of an object from a .t7:
---@field is_object boolean?
---@field version string?
---@field preamble any[]? the one value that its class writes before its fields
---@field layout "state"|"value"|nil the one field that stands for all that its class writes
---@field obstacle string? why it cannot be saved
--- Of a function from a .t7:
---@field tag integer?
---@field code string?
---@field reading table? the same for all the functions of one load

--- A storage of a .t7, which is saved whole as long as all its tensors are saved together.
---@class gpu.T7Whole
---@field id integer its `storageId`
---@field tensors integer how many there were

---@type table<any, gpu.Origin>
return setmetatable({}, { __mode = "k" })
