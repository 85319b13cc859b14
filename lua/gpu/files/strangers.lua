-- Recognising other kinds of file by their magic bytes, so that an error can name them.
local fail = require("gpu.files.checks").fail

local STRANGERS = {
  { "^\31\139", "compressed with gzip. Unpack it first" },
  { "^BZh%d", "compressed with bzip2. Unpack it first" },
  { "^\2537zXZ", "compressed with xz. Unpack it first" },
  { "^\40\181\47\253", "compressed with zstd. Unpack it first" },
  { "^PK[\3\5]", "a zip archive. Unpack it, or save PyTorch's tensors as .safetensors" },
  { "^\128[\2-\5]", "a Python pickle, which only running it could read. Save it as .safetensors" },
  { "^\137HDF", "an HDF5 file. Save its arrays as .npy or .safetensors" },
  { "^version https://git%-lfs", "a Git LFS pointer, not the data. Run git lfs pull" },
  { "^%s*<[!?%a]", "a web page or XML, perhaps from a failed download" },
  { "^\255\254", "UTF-16 text. Use the original, which no editor has saved again" },
  { "^\254\255", "UTF-16 text. Use the original, which no editor has saved again" },
}

--- Fails if the file is one of those.
---@param start string
return function(start)
  for _, stranger in ipairs(STRANGERS) do
    if start:find(stranger[1]) then fail("this is %s", stranger[2]) end
  end
end
