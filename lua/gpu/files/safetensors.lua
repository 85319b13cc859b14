-- .safetensors: the length of a JSON header, the header, then each tensor's bytes with no gaps.
local checks = require "gpu.files.checks"
local native = require "gpu.native"
local size_texts = require "gpu.files.size_texts"

local gpu, internal = native.functions, native.internal
local fail, show = checks.fail, checks.show

local safetensors = { options = { metadata = "table" } }

local METADATA = "__metadata__"
local MAX_HEADER_BYTES = 16 * 2 ^ 20
local MAX_DEPTH = 16

local ENCODINGS = {
  F64 = "float64",
  F32 = "float32",
  F16 = "float16",
  BF16 = "bfloat16",
  F8_E5M2 = "e5m2",
  F8_E4M3 = "e4m3",
  I64 = "int64",
  I32 = "int32",
  I16 = "int16",
  I8 = "int8",
  U64 = "uint64",
  U32 = "uint32",
  U16 = "uint16",
  U8 = "uint8",
  BOOL = "bool",
}
local CODES = {}
for code, encoding in pairs(ENCODINGS) do
  CODES[encoding] = code
end

-- The well-formed sequences of more than one byte.
local UTF8_SEQUENCES = {
  "[\194-\223][\128-\191]",
  "\224[\160-\191][\128-\191]",
  "[\225-\236\238\239][\128-\191][\128-\191]",
  "\237[\128-\159][\128-\191]",
  "\240[\144-\191][\128-\191][\128-\191]",
  "[\241-\243][\128-\191][\128-\191][\128-\191]",
  "\244[\128-\143][\128-\191][\128-\191]",
}

---@return table
local function json()
  local found, module = pcall(require, "dkjson")
  return found and module or fail "this format needs dkjson: luarocks install dkjson"
end

--- A length of 1 is left out, as a .t7 that holds one number can start the same way.
---@param start string
---@return boolean
function safetensors.recognizes(start)
  return start:sub(5, 9) == "\0\0\0\0{" and start:sub(1, 4) ~= "\1\0\0\0"
end

---@param length number
local function check_header_length(length)
  if length <= MAX_HEADER_BYTES then return end
  fail("its header has %.0f bytes; the limit is %d", length, MAX_HEADER_BYTES)
end

--- dkjson recurses at every bracket, and skips comments, in which a quote could hide some.
---@param text string
local function check_nesting(text)
  local depth, quoted = 0, false
  for mark in text:gsub("\\.", ""):gmatch '[][{}"/]' do
    if mark == '"' then
      quoted = not quoted
    elseif not quoted then
      depth = depth + ((mark == "[" or mark == "{") and 1 or -1)
      if mark == "/" or depth < 0 then fail("its header is not JSON: it has a stray %s", mark) end
      if depth > MAX_DEPTH then fail("its header is nested more than %d deep", MAX_DEPTH) end
    end
  end
end

---@param file gpu.File
---@return table
local function read_header(file)
  local length = file:readNumber("uint32", "little")
  if file:readNumber("uint32", "little") ~= 0 then
    fail "this is not a .safetensors file: it does not start with a possible header length"
  end
  checks.available(file, length, "the header")
  check_header_length(length)
  local text = file:read(length)
  if not text:find "^%s*{" then fail "this is not a .safetensors file: it has no JSON header" end
  check_nesting(text)
  -- A null reads as false, so that it leaves no hole in a list.
  local header, rest, problem = json().decode(text, 1, false, nil, nil)
  if problem then fail("its header is not JSON: %s", problem) end
  if text:find("%S", rest) then fail("its header is not JSON: %s follows", show(text:sub(rest))) end
  return header
end

---@param metadata any
local function check_metadata(metadata)
  if type(metadata) ~= "table" then fail("the metadata is %s, not a table", show(metadata)) end
  for key, value in pairs(metadata) do
    if type(key) ~= "string" or type(value) ~= "string" then
      fail("metadata maps strings to strings, not %s to %s", show(key), show(value))
    end
  end
end

---@param name any
---@param entry any
---@return { name: string, encoding: string, sizes: number[], first: number, bytes: number }
local function check_entry(name, entry)
  local what = "tensor " .. show(name)
  local is_entry = type(name) == "string" and type(entry) == "table"
  if not is_entry or type(entry.data_offsets) ~= "table" or type(entry.shape) ~= "table" then
    fail("%s lacks a shape or data_offsets", what)
  end
  local offsets = entry.data_offsets
  local encoding = ENCODINGS[entry.dtype]
  if not encoding then fail("%s has the unsupported dtype %s", what, show(entry.dtype)) end
  local bytes = checks.sizes(entry.shape, what) * select(2, internal.encoding(encoding))
  if #offsets ~= 2 or not checks.isCount(offsets[1]) or not checks.isCount(offsets[2]) then
    fail("%s has impossible data_offsets", what)
  elseif offsets[2] - offsets[1] ~= bytes then
    local problem = "the shape of %s needs %.16g bytes, but its data_offsets span %.0f"
    fail(problem, what, bytes, offsets[2] - offsets[1])
  end
  local sizes = #entry.shape > 0 and entry.shape or { 1 }
  return { name = name, encoding = encoding, sizes = sizes, first = offsets[1], bytes = bytes }
end

---@param file gpu.File
---@param device gpu.Device?
---@return table<string, gpu.Tensor> tensors
---@return table<string, string>? metadata
function safetensors.read(file, device)
  local header, entries = read_header(file), {}
  local metadata = header[METADATA] or nil
  if metadata then check_metadata(metadata) end
  for name, entry in pairs(header) do
    if name ~= METADATA then entries[#entries + 1] = check_entry(name, entry) end
  end
  table.sort(entries, function(a, b)
    if a.first ~= b.first then return a.first < b.first end
    return a.bytes < b.bytes
  end)
  local total = 0
  for _, entry in ipairs(entries) do
    if entry.first ~= total then
      local fault = entry.first < total and "overlaps" or "leaves a gap after"
      fail("tensor %s %s the data before it", show(entry.name), fault)
    end
    total = total + entry.bytes
  end
  checks.available(file, total, "the data")
  if file:remaining() > total then fail "the file is damaged: it goes on after its last tensor" end

  local tensors = {}
  for _, entry in ipairs(entries) do
    local dtype = internal.encoding(entry.encoding)
    tensors[entry.name] = gpu.empty(entry.sizes, { dtype = dtype, device = device })
    file:readTensor(entry.encoding, "little", tensors[entry.name])
  end
  return tensors, metadata
end

--- A JSON string. Other readers refuse a whole file for one name that is not UTF-8.
---@param text string
---@return string
local function quote(text)
  local rest = text
  for _, sequence in ipairs(UTF8_SEQUENCES) do
    rest = rest:gsub(sequence, " ")
  end
  if rest:find "[\128-\255]" then fail("%s is not UTF-8, as this format requires", show(text)) end
  return json().quotestring(text)
end

--- Wider elements come first, so that every tensor is aligned for readers that map the file.
---@param tensors any
---@return string[]
local function ordered_names(tensors)
  if type(tensors) ~= "table" then
    fail("a .safetensors file holds a table of named tensors, not %s", show(tensors))
  end
  local names = {}
  for name, tensor in pairs(tensors) do
    if name == METADATA then
      fail("the name %s is reserved. Give metadata as the option 'metadata'", METADATA)
    elseif type(name) ~= "string" or not gpu.isTensor(tensor) then
      local problem = "a .safetensors file maps names to tensors, not %s to %s. Use .t7 for those"
      fail(problem, show(name), show(tensor))
    end
    names[#names + 1] = name
  end
  table.sort(names, function(a, b)
    local first, second = tensors[a]:elementSize(), tensors[b]:elementSize()
    if first ~= second then return first > second end
    return a < b
  end)
  return names
end

---@param metadata table<string, string>
---@return string
local function metadata_field(metadata)
  check_metadata(metadata)
  local fields = {}
  for key, value in pairs(metadata) do
    fields[#fields + 1] = quote(key) .. ":" .. quote(value)
  end
  table.sort(fields)
  return ('"%s":{%s}'):format(METADATA, table.concat(fields, ","))
end

---@param file gpu.File
---@param tensors any
---@param options gpu.SaveOptions
function safetensors.write(file, tensors, options)
  local names = ordered_names(tensors)
  local fields, first = { options.metadata and metadata_field(options.metadata) }, 0
  for _, name in ipairs(names) do
    local tensor = tensors[name]
    local last = first + tensor:nElement() * tensor:elementSize()
    local entry = ':{"dtype":"%s","shape":[%s],"data_offsets":[%.0f,%.0f]}'
    fields[#fields + 1] = quote(name)
      .. entry:format(CODES[tensor:dtype()], table.concat(size_texts(tensor), ","), first, last)
    first = last
  end
  local header = "{" .. table.concat(fields, ",") .. "}"
  header = header .. (" "):rep(-#header % 8)
  check_header_length(#header)
  file:writeNumbers("int64", "little", #header)
  file:write(header)
  for _, name in ipairs(names) do
    file:writeTensor(tensors[name]:dtype(), "little", tensors[name])
  end
end

return safetensors
