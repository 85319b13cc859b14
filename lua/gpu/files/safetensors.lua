-- .safetensors: the length of a JSON header, the header, then each tensor's bytes with no gaps.
local arrays = require "gpu.files.arrays"
local checks = require "gpu.files.checks"
local internal = require("gpu.native").internal
local json = require "gpu.files.json"

local fail, show = checks.fail, checks.show

local safetensors = { options = { metadata = "table" }, has_names = true }

local METADATA = "__metadata__"

-- In the order in which the safetensors library writes them. Wider elements come first, so that
-- every tensor is aligned for readers that map the file.
local KINDS = {
  { "U64", "uint64" },
  { "I64", "int64" },
  { "F64", "float64" },
  { "F32", "float32" },
  { "U32", "uint32" },
  { "I32", "int32" },
  { "BF16", "bfloat16" },
  { "F16", "float16" },
  { "U16", "uint16" },
  { "I16", "int16" },
  { "F8_E5M2FNUZ", "e5m2fnuz" },
  { "F8_E4M3FNUZ", "e4m3fnuz" },
  { "F8_E8M0", "e8m0" },
  { "F8_E4M3", "e4m3" },
  { "F8_E5M2", "e5m2" },
  { "I8", "int8" },
  { "U8", "uint8" },
  { "BOOL", "boolean" },
}
local ENCODINGS, CODES, ORDER = {}, {}, {}
for place, kind in ipairs(KINDS) do
  ENCODINGS[kind[1]], CODES[kind[2]], ORDER[kind[2]] = kind[2], kind[1], place
end

--- A length of 1 is left out, as a .t7 that holds one number can start the same way.
---@param start string
---@return boolean
function safetensors.recognizes(start)
  return start:sub(5, 8) == "\0\0\0\0"
    and start:find("^%s*{", 9) ~= nil
    and start:sub(1, 4) ~= "\1\0\0\0"
end

---@param file gpu.File
---@return table
local function read_header(file)
  local length = file:remaining() >= 8 and file:readNumber("uint32", "little") or -1
  if length < 0 or file:readNumber("uint32", "little") ~= 0 then
    fail "this is not a .safetensors file: it does not start with a possible header length"
  end
  checks.available(file, length, "the header")
  json.check_length(length, "its header")
  local text = file:read(length)
  if not text:find "^%s*{" then fail "this is not a .safetensors file: it has no JSON header" end
  return json.decode(text, "its header")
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

---@class gpu.SafetensorsEntry: gpu.FileArray
---@field name string
---@field dtype any as the header has it
---@field first number where its bytes start, from the end of the header
---@field bytes number

---@param name any
---@param fields any
---@return gpu.SafetensorsEntry
local function check_entry(name, fields)
  local is_entry = type(name) == "string" and type(fields) == "table"
  if not is_entry or type(fields.data_offsets) ~= "table" or type(fields.shape) ~= "table" then
    fail("tensor %s lacks a shape or data_offsets", show(name))
  end
  local first, last = fields.data_offsets[1], fields.data_offsets[2]
  if
    #fields.data_offsets ~= 2
    or not (checks.isCount(first) and checks.isCount(last))
    or last < first
  then
    fail("tensor %s has impossible data_offsets", show(name))
  end
  return {
    name = name,
    dtype = fields.dtype,
    encoding = ENCODINGS[fields.dtype],
    sizes = fields.shape,
    first = first,
    bytes = last - first,
  }
end

---@param entry gpu.SafetensorsEntry
local function check_loadable(entry)
  local what = "tensor " .. show(entry.name)
  if not entry.encoding then
    local problem = "%s has the unsupported dtype %s. The option 'names' can load the others"
    fail(problem, what, show(entry.dtype))
  end
  local bytes = checks.sizes(entry.sizes, what) * select(2, internal.encoding(entry.encoding))
  if bytes == entry.bytes then return end
  local problem = "the shape of %s needs %.16g bytes, but its data_offsets span %.0f"
  fail(problem, what, bytes, entry.bytes)
end

--- Checks all but the elements, and stops before them.
---@param file gpu.File
---@param is_wanted fun(name: string): boolean
---@return gpu.SafetensorsEntry[] wanted in the order of their bytes
---@return table<string, string>? metadata
function safetensors.outline(file, is_wanted)
  local header, entries, wanted = read_header(file), {}, {}
  local metadata = header[METADATA] or nil
  if metadata then check_metadata(metadata) end
  for name, fields in pairs(header) do
    if name ~= METADATA then entries[#entries + 1] = check_entry(name, fields) end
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
    if is_wanted(entry.name) then
      check_loadable(entry)
      wanted[#wanted + 1] = entry
    end
  end
  checks.available(file, total, "the data")
  if file:remaining() > total then fail "the file is damaged: it goes on after its last tensor" end
  return wanted, metadata
end

--- Goes on from `outline`.
---@param file gpu.File
---@param entries gpu.SafetensorsEntry[]
---@param options gpu.LoadOptions
---@param tensors table<string, gpu.Tensor> to add to
function safetensors.fill(file, entries, options, tensors)
  local start = file:position()
  for _, entry in ipairs(entries) do
    local tensor = arrays.allocate(entry, options)
    file:seek(start + entry.first)
    checks.within(
      "tensor " .. show(entry.name),
      file.readTensor,
      file,
      entry.encoding,
      "little",
      tensor
    )
    tensors[entry.name] = tensor
  end
end

---@param file gpu.File
---@param options gpu.LoadOptions
---@return table<string, gpu.Tensor> tensors
---@return gpu.SaveOptions
function safetensors.read(file, options)
  local is_wanted, check_all_found = arrays.selection(options.names)
  local entries, metadata = safetensors.outline(file, is_wanted)
  check_all_found()
  local tensors = {}
  safetensors.fill(file, entries, options, tensors)
  return tensors, { metadata = metadata }
end

---@param metadata table<string, string>
---@return string
local function metadata_field(metadata)
  check_metadata(metadata)
  local fields = {}
  for key, value in pairs(metadata) do
    fields[#fields + 1] = json.quote(key) .. ":" .. json.quote(value)
  end
  table.sort(fields)
  return ('"%s":{%s}'):format(METADATA, table.concat(fields, ","))
end

---@param file gpu.File
---@param tensors any
---@param options gpu.SaveOptions
function safetensors.write(file, tensors, options)
  if type(tensors) == "table" and rawget(tensors, METADATA) ~= nil then
    fail("the name %s is reserved. Give metadata as the option 'metadata'", METADATA)
  end
  local names, encodings = arrays.names(tensors, "a .safetensors file"), {}
  for _, name in ipairs(names) do
    encodings[name] = arrays.encoding(file, tensors[name], CODES)
  end
  table.sort(names, function(a, b)
    if encodings[a] ~= encodings[b] then return ORDER[encodings[a]] < ORDER[encodings[b]] end
    return a < b
  end)

  local fields, first = { options.metadata and metadata_field(options.metadata) }, 0
  for _, name in ipairs(names) do
    local tensor, encoding = tensors[name], encodings[name]
    local last = first + tensor:nElement() * select(2, internal.encoding(encoding))
    local entry = ':{"dtype":"%s","shape":[%s],"data_offsets":[%.0f,%.0f]}'
    fields[#fields + 1] = json.quote(name)
      .. entry:format(CODES[encoding], table.concat(arrays.size_texts(tensor), ","), first, last)
    first = last
  end
  local header = "{" .. table.concat(fields, ",") .. "}"
  header = header .. (" "):rep(-#header % 8)
  json.check_length(#header, "its header")
  file:writeNumbers("int64", "little", #header)
  file:write(header)
  for _, name in ipairs(names) do
    file:writeTensor(encodings[name], "little", tensors[name])
  end
end

return safetensors
