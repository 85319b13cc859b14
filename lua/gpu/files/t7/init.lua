-- Torch7's .t7: tagged values, in which a table, tensor or storage is written once and numbered.
local reader = require "gpu.files.t7.reader"

return {
  options = { text = "boolean" },
  recognizes = reader.recognizes,
  may_start = reader.may_start,
  read = reader.read,
  write = require "gpu.files.t7.writer",
}
