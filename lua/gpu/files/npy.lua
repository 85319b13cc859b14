-- NumPy's .npy: a magic string, a version, a Python dictionary as text, then the elements.
local checks = require "gpu.files.checks"
local native = require "gpu.native"
local size_texts = require "gpu.files.size_texts"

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
  b1 = "bool",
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
  if file:read(#MAGIC) ~= MAGIC then fail "this is not a .npy file: it lacks NumPy's signature" end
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

---@param file gpu.File
---@param device gpu.Device?
---@return gpu.Tensor
function npy.read(file, device)
  local header = read_header(file)
  local order, code = header.descr:match "^([<>|=]?)(.*)$"
  local encoding = ENCODINGS[code]
  if not encoding then
    local problem = "it holds %s (%s), which no tensor can. Convert the array with astype"
    fail(problem, OTHER_KINDS[code:sub(1, 1)] or "an unknown type", show(header.descr))
  end
  local dtype, width = internal.encoding(encoding)
  local bytes = checks.sizes(header.shape, "the array") * width
  checks.available(file, bytes, "the array")
  if file:remaining() > bytes then
    fail "the file goes on after its array: it is damaged, or holds several arrays"
  end

  local sizes = #header.shape > 0 and header.shape or { 1 }
  local tensor = gpu.empty(sizes, { dtype = dtype, device = device })
  local dimensions = {}
  for d = 1, #sizes do
    dimensions[d] = header.fortran_order and #sizes + 1 - d or d
  end
  file:readTensor(encoding, order == ">" and "big" or "little", tensor:permute(unpack(dimensions)))
  return tensor
end

---@param file gpu.File
---@param tensor any
function npy.write(file, tensor)
  if not gpu.isTensor(tensor) then
    fail("a .npy file holds one tensor, not %s. Use .t7 or .safetensors for more", show(tensor))
  end
  local dtype = tensor:dtype() == "bfloat16" and "float32" or tensor:dtype()
  local sizes = size_texts(tensor)
  local header = ("{'descr': '%s', 'fortran_order': False, 'shape': (%s), }"):format(
    (dtype == "uint8" and "|" or "<") .. CODES[dtype],
    table.concat(sizes, ", ") .. (#sizes == 1 and "," or "")
  )
  header = header .. (" "):rep(-(#MAGIC + 4 + #header + 1) % ALIGNMENT) .. "\n"
  file:write(MAGIC .. string.char(1, 0, #header % 256, math.floor(#header / 256)) .. header)
  file:writeTensor(dtype, "little", tensor)
end

return npy
