---@meta
-- Type annotations for saving and loading.

---@class gpu
local gpu = {}

---@class gpu.SaveOptions
---@field format? "npy"|"npz"|"safetensors"|"t7" by default, the one that the path ends in
---@field text? boolean for .t7: write Torch7's text mode
---@field compress? boolean for .npz: deflate the arrays
---@field metadata? table<string, string> for .safetensors

---@class gpu.LoadOptions
---@field device? gpu.Device|integer|string by default, the selected one
---@field dtype? "float16"|"bfloat16"|"float32"|"float64" what floating tensors are converted to
---@field names? string[] the only tensors to load from a file of named ones
---@field format? "npy"|"npz"|"safetensors"|"t7" where the contents and the name leave it in doubt

--- Saves a tensor as .npy, named tensors as .npz or .safetensors, or nested tables as .t7. The old
--- file stays whole until the new one is.
---@param path string
---@param value any
---@param options? gpu.SaveOptions
function gpu.save(path, value, options) end

--- Loads a .npy, .npz, .safetensors or .t7 file, or all the shards that a safetensors index lists.
--- No code in it is ever run.
---@param path string
---@param options? gpu.LoadOptions
---@return any value
---@return table<string, string>? metadata if a .safetensors file has any
function gpu.load(path, options) end

---@alias gpu.FileForm "little"|"big"|"text"

--- Internal to gpu.save and gpu.load. An encoding is a dtype or a name in src/core/io/encoding.c.
---@class gpu.File
local File = {}

---@return integer # bytes from the start
function File:position() end

---@return integer # bytes left to read
function File:remaining() end

---@param position integer
function File:seek(position) end

---@param length integer
---@return string
function File:read(length) end

---@param bytes string
function File:write(bytes) end

--- Reads `count` numbers, one by default, and returns the last.
---@param encoding string
---@param form gpu.FileForm
---@param count? integer
---@return number
function File:readNumber(encoding, form, count) end

---@param dtype string
---@param form gpu.FileForm
---@param ... number
function File:writeNumbers(dtype, form, ...) end

--- Fills a tensor of any dtype and strides in row-major order.
---@param encoding string
---@param form gpu.FileForm
---@param tensor gpu.Tensor
function File:readTensor(encoding, form, tensor) end

--- Writes the elements in row-major order.
---@param encoding string
---@param form gpu.FileForm
---@param tensor gpu.Tensor
function File:writeTensor(encoding, form, tensor) end

--- Whether an encoding that widens to the tensor's dtype holds all its values. Writes nothing.
---@param encoding string
---@param form gpu.FileForm
---@param tensor gpu.Tensor
---@return boolean
function File:canWriteTensor(encoding, form, tensor) end

--- Reads the file as a zip archive, from its start. `read` and its kin then work on a member.
function File:openZip() end

---@return string? name nil after the last one
---@return boolean compressed
function File:nextMember() end

--- Writes the file as a zip archive. `write` and its kin then work on a member.
---@param compress boolean
function File:createZip(compress) end

---@param name string
---@param bytes number
function File:addMember(name, bytes) end

--- Puts a created file in the place of the old one.
function File:commit() end

--- Discards a created file that was not committed.
function File:close() end
