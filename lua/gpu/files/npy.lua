-- NumPy's .npy: a magic string, a version, a Python dictionary as text, then the elements.
local arrays = require "gpu.files.arrays"
local checks = require "gpu.files.checks"
local native = require "gpu.native"
local origins = require "gpu.files.origins"

local gpu, internal = native.functions, native.internal
local fail, show = checks.fail, checks.show
local unpack = table.unpack or unpack

local npy = { options = {} }

local MAGIC = "\147NUMPY"
local ALIGNMENT = 64
local MAX_HEADER_BYTES = 65535

local ENCODINGS = {
  f2 = "float16",
  f4 = "float32",
  f8 = "float64",
  i1 = "int8",
  i2 = "int16",
  i4 = "int32",
  i8 = "int64",
  u1 = "uint8",
  u2 = "uint16",
  u4 = "uint32",
  u8 = "uint64",
  b1 = "boolean",
}
local CODES = {}
for code, encoding in pairs(ENCODINGS) do
  CODES[encoding] = code
end

local OTHER_KINDS = {
  O = "pickled Python objects",
  c = "complex numbers",
  f = "long doubles",
  S = "strings",
  U = "strings",
  M = "dates",
  m = "time spans",
  V = "raw records",
}

---@param start string
---@return boolean
function npy.recognizes(start) return start:sub(1, #MAGIC) == MAGIC end

--- Reads the literals that a header can hold. Nothing is evaluated.
---@param text string
---@return table<string, any>
local function parse_header(text)
  local position = 1
  local function accept(pattern)
    local _, last, found = text:find("^(" .. pattern .. ")", text:find("%S", position) or #text + 1)
    if last then position = last + 1 end
    return found
  end
  local function damaged() fail("its header is damaged at %s", show(text:sub(position))) end
  local function expect(pattern) return accept(pattern) or damaged() end
  local function quoted() return (accept '"[^"]*"' or expect "'[^']*'"):sub(2, -2) end
  local function each_until(closing, item)
    while not accept(closing) do
      item()
      if not accept "," then return expect(closing) end
    end
  end
  local function literal()
    if accept "True" then return true end
    if accept "False" then return false end
    if accept "%[" then
      fail "it holds a structured array. Save each field as an array of its own"
    end
    if not accept "%(" then return quoted() end
    local tuple = {}
    -- Python 2 wrote some sizes as 3L.
    each_until(
      "%)",
      function() tuple[#tuple + 1] = tonumber((expect("%-?%d+L?"):gsub("L", ""))) end
    )
    return tuple
  end

  local header = {}
  expect "{"
  each_until("}", function()
    local key = quoted()
    expect ":"
    header[key] = literal()
  end)
  if text:find("%S", position) then damaged() end
  return header
end

---@param file gpu.File
---@return { descr: string, fortran_order: boolean, shape: number[] }
local function read_header(file)
  if file:remaining() < #MAGIC or file:read(#MAGIC) ~= MAGIC then
    fail "this is not a .npy file: it lacks NumPy's signature"
  end
  local major, minor = file:read(2):byte(1, 2)
  if major < 1 or major > 3 or minor ~= 0 then
    fail("it is of .npy version %d.%d; the known ones are 1.0, 2.0 and 3.0", major, minor)
  end
  local length = file:readNumber(major == 1 and "uint16" or "uint32", "little")
  checks.available(file, length, "the header")
  if length > MAX_HEADER_BYTES then
    fail("its header has %.0f bytes; the limit is %d", length, MAX_HEADER_BYTES)
  end
  local header = parse_header(file:read(length))
  for key, expected in pairs { descr = "string", fortran_order = "boolean", shape = "table" } do
    if type(header[key]) ~= expected then fail("its header has no valid '%s'", key) end
  end
  return header
end

--- Checks all but the elements, and stops before them.
---@param file gpu.File
---@return gpu.FileArray
function npy.outline(file)
  local header = read_header(file)
  local order, code = header.descr:match "^([<>|=]?)(.*)$"
  local encoding = ENCODINGS[code]
  if not encoding then
    local problem = "it holds %s (%s), which no tensor can. Convert the array with astype"
    fail(problem, OTHER_KINDS[code:sub(1, 1)] or "an unknown type", show(header.descr))
  end
  local bytes = checks.sizes(header.shape, "the array") * select(2, internal.encoding(encoding))
  checks.available(file, bytes, "the array")
  if file:remaining() > bytes then
    fail(
      "the file goes on after its array, for %.0f bytes. Only one array can be loaded from it",
      file:remaining() - bytes
    )
  end
  return {
    encoding = encoding,
    sizes = header.shape,
    big_endian = order == ">",
    fortran_order = header.fortran_order,
  }
end

--- The view whose row-major order is the order in the file.
---@param tensor gpu.Tensor
---@param fortran_order boolean?
---@return gpu.Tensor
local function in_file_order(tensor, fortran_order)
  if not fortran_order or tensor:dim() < 2 then return tensor end
  local dimensions = {}
  for d = 1, tensor:dim() do
    dimensions[d] = tensor:dim() + 1 - d
  end
  return tensor:permute(unpack(dimensions))
end

---@param file gpu.File
---@param options gpu.LoadOptions
---@return gpu.Tensor
function npy.read(file, options)
  local array = npy.outline(file)
  local tensor = arrays.allocate(array, options)
  local form = array.big_endian and "big" or "little"
  file:readTensor(array.encoding, form, in_file_order(tensor, array.fortran_order))
  return tensor
end

--- An archive must know the size before the bytes.
---@param file gpu.File
---@param tensor gpu.Tensor
---@return number bytes
---@return fun() write
function npy.prepare(file, tensor)
  local origin, encoding = origins[tensor] or {}, arrays.encoding(file, tensor, CODES)
  local sizes, width = arrays.size_texts(tensor), select(2, internal.encoding(encoding))
  local header = ("{'descr': '%s', 'fortran_order': %s, 'shape': (%s), }"):format(
    (width == 1 and "|" or origin.big_endian and ">" or "<") .. CODES[encoding],
    origin.fortran_order and "True" or "False",
    table.concat(sizes, ", ") .. (#sizes == 1 and "," or "")
  )
  header = header .. (" "):rep(-(#MAGIC + 4 + #header + 1) % ALIGNMENT) .. "\n"
  header = MAGIC .. string.char(1, 0, #header % 256, math.floor(#header / 256)) .. header
  local function write()
    file:write(header)
    local form = origin.big_endian and "big" or "little"
    file:writeTensor(encoding, form, in_file_order(tensor, origin.fortran_order))
  end
  return #header + tensor:nElement() * width, write
end

---@param file gpu.File
---@param tensor any
function npy.write(file, tensor)
  if not gpu.isTensor(tensor) then
    fail(
      "a .npy file holds one tensor, not %s. Use .npz, .safetensors or .t7 for more",
      show(tensor)
    )
  end
  local _, write = npy.prepare(file, tensor)
  write()
end

return npy
