-- Reads Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research, 2017) onto the selected device.
local ffi = require "ffi"
local gpu = require "gpu"

-- zlib reads plain files too, so it does not matter whether they have been unpacked.
ffi.cdef [[
  void *gzopen(const char *path, const char *mode);
  int gzread(void *file, void *target, unsigned length);
  int gzclose(void *file);
]]
local zlib = ffi.load "libz.so.1"

local CHUNK = 2 ^ 20
local chunk = ffi.new("char[?]", CHUNK)

local dataset = { folder = os.getenv "FASHION_MNIST" or "/usr/share/datasets/fashion-mnist" }

--- An IDX file of bytes, as a tensor with one row for each item.
---@param path string
---@param rank integer
---@return gpu.Tensor
local function read_idx(path, rank)
  local file = zlib.gzopen(path .. ".gz", "rb")
  if file == nil then file = zlib.gzopen(path, "rb") end
  if file == nil then
    error(
      ("cannot open %s[.gz]. Install dataset-fashion-mnist, or name its folder"):format(path),
      0
    )
  end
  ffi.gc(file, zlib.gzclose)
  local function read(length)
    if zlib.gzread(file, chunk, length) ~= length then
      error(path .. " is damaged or cut short", 0)
    end
    return ffi.string(chunk, length)
  end

  if read(4) ~= string.char(0, 0, 8, rank) then
    error(("%s is not an IDX file of %d dimensions"):format(path, rank), 0)
  end
  local sizes = { 1, 1, 1 }
  for d = 1, rank do
    local a, b, c, e = read(4):byte(1, 4)
    sizes[d] = ((a * 256 + b) * 256 + c) * 256 + e
  end
  local buffer = gpu.buffer(sizes[1] * sizes[2] * sizes[3])
  for position = 1, #buffer, CHUNK do
    buffer:write(read(math.min(CHUNK, #buffer - position + 1)), position)
  end
  return buffer:view("uint8", sizes[1], sizes[2] * sizes[3])
end

---@param part "train"|"t10k"
---@param folder string
---@return gpu.Tensor # uint8, one row of 784 pixels for each image
function dataset.images(part, folder)
  return read_idx(("%s/%s-images-idx3-ubyte"):format(folder, part), 3)
end

---@param part "train"|"t10k"
---@param folder string
---@return gpu.Tensor # int64, one column of classes from 1 to 10
function dataset.labels(part, folder)
  return read_idx(("%s/%s-labels-idx1-ubyte"):format(folder, part), 1):long():add(1)
end

--- Adds the options that every example on this data has.
---@param parser table an argparse parser
---@return table
function dataset.add_options(parser)
  parser:argument("folder", "The folder that holds the data set.", dataset.folder)
  parser:option("--useDevice", 'A GPU\'s number, "auto", "rank" or "cpu".', "rank")
  return parser
end

return dataset
