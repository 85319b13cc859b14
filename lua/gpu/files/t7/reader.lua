-- Reads a .t7 in two steps. The first checks the whole file, leaving every tensor empty and
-- stepping over the storages; only the second allocates.
local arrays = require "gpu.files.arrays"
local checks = require "gpu.files.checks"
local classes = require "gpu.files.t7.classes"
local format = require "gpu.files.t7.format"
local internal = require("gpu.native").internal
local origins = require "gpu.files.origins"

local fail, show, TAGS = checks.fail, checks.show, format.TAGS

local BYTE_ORDER_MARK = "\239\187\191"
local CHUNK_BYTES = 2 ^ 20
local SHOWN_CLASSES = 6

-- From Lua 5.3 on, an epoch saved as 7 should not come back as 7.0.
local tointeger = rawget(math, "tointeger") or function() end

---@class gpu.T7Storage
---@field encoding string
---@field form gpu.FileForm
---@field position integer where its elements start in the file
---@field count integer
---@field vector gpu.Tensor
---@field whole gpu.T7Whole

---@class gpu.T7Reader
---@field file gpu.File
---@field options gpu.LoadOptions
---@field form gpu.FileForm
---@field long string the encoding of a C long where the file was written
---@field crlf boolean whether something has changed the line ends of a text file
---@field after_number boolean? whether the line end after a number is still unread
---@field objects table<integer, any> by number
---@field storages gpu.T7Storage[]
---@field storage_of table<any, gpu.T7Storage> by vector
---@field views table[] the arguments of each tensor's `set`
---@field fields_of table<integer, gpu.Origin> of each object, by the number of its table of fields
---@field classes table<string, integer> the byte at which each was last begun or finished
---@field is_sound boolean? whether it has stopped at something that is no fault of the file
---@field identity table stands for this reading of the file
local Reader = {}
Reader.__index = Reader

---@param encoding string
---@return number
function Reader:number(encoding)
  self.after_number = true
  return self.file:readNumber(encoding, self.form)
end

---@param encoding string
---@param what string
---@return integer
function Reader:count(encoding, what)
  local count = self:number(encoding)
  if not checks.isCount(count) then fail("%s is %s", what, show(count)) end
  return count
end

--- Stops at something that Torch7 could read.
---@param ... any as for `fail`
function Reader:refuse(...)
  self.is_sound = true
  fail(...)
end

function Reader:end_line()
  self.after_number = false
  while self.file:remaining() > 0 do
    local character = self.file:read(1)
    if character == "\n" then return end
    if not character:find "%s" then fail("expected a line end, not %s", show(character)) end
  end
end

--- Steps over raw bytes, which in a text file have a line to themselves.
---@param length number
---@param what string
---@param keep? boolean
---@return integer position
---@return string bytes if they are to be kept
function Reader:raw(length, what, keep)
  local file, is_line = self.file, self.form == "text" and length > 0
  if is_line and self.after_number then self:end_line() end
  checks.available(file, length, what)
  local position = file:position()
  if self.crlf then
    for done = 0, length - 1, CHUNK_BYTES do
      if file:read(math.min(CHUNK_BYTES, length - done)):find "[\r\n]" then
        fail("its line ends were changed to CRLF, inside %s too. Use the original file", what)
      end
    end
    file:seek(position)
  end
  local bytes = keep and file:read(length) or ""
  if not keep then file:seek(position + length) end
  if is_line then self:end_line() end
  return position, bytes
end

---@return string
function Reader:string()
  return (select(2, self:raw(self:count("int32", "a string's length"), "a string", true)))
end

---@param vector gpu.Tensor
---@param encoding string
function Reader:storage(vector, encoding)
  local count, width =
    self:count(self.long, "a storage's size"), select(2, internal.encoding(encoding))
  local storage = { encoding = encoding, form = "little", count = count, vector = vector }
  storage.whole = { id = vector:storageId(), tensors = 0 }
  if self.form == "text" and width > 1 then
    checks.available(self.file, 2 * count, "a storage")
    storage.form, storage.position = "text", self.file:position()
    self.file:readNumber(encoding, "text", count)
  else
    storage.position = self:raw(count * width, "a storage")
  end
  self.storages[#self.storages + 1], self.storage_of[vector] = storage, storage
end

---@param tensor gpu.Tensor
---@param encoding string
---@param depth integer
function Reader:tensor(tensor, encoding, depth)
  local rank, sizes, strides = self:count("int32", "a number of dimensions"), {}, {}
  -- A number far above the limit is more likely damage.
  self.is_sound = rank < 64
  checks.rank(rank, "a tensor")
  self.is_sound = false
  for d = 1, rank do
    sizes[d] = self:count(self.long, "a tensor's size")
  end
  for d = 1, rank do
    strides[d] = self:count(self.long, "a tensor's stride")
  end
  local offset, vector = self:number(self.long), self:value(depth)
  local storage, last = self.storage_of[vector], offset + 0.0
  local has_storage = storage and storage.encoding == encoding
  if rank == 0 or checks.sizes(sizes, "a tensor") == 0 then
    tensor:resize(sizes)
    if has_storage then origins[tensor].spare = { storage = vector, offset = offset } end
    return
  end
  if not has_storage then fail "a tensor has no storage of its own type" end
  for d = 1, rank do
    last = last + (sizes[d] - 1.0) * strides[d]
  end
  if offset < 1 or last > storage.count then
    fail("a tensor spans elements %.16g to %.16g of a storage of %.0f", offset, last, storage.count)
  end
  origins[tensor].whole, storage.whole.tensors = storage.whole, storage.whole.tensors + 1
  self.views[#self.views + 1] = { tensor, vector, offset, sizes, strides }
end

--- The number of the next table or object, and the value if that number has been read before.
---@return integer number
---@return any known
function Reader:reference()
  local number = self:count("int32", "an object's number")
  local origin = self.fields_of[number]
  if origin then origin.obstacle = "its table of fields is also a value of its own" end
  return number, self.objects[number]
end

---@param target table
---@param depth integer
---@return table target
function Reader:entries(target, depth)
  for _ = 1, self:count("int32", "a table's size") do
    local key = self:value(depth)
    if key == nil or key ~= key then fail("a key is %s", show(key)) end
    target[key] = self:value(depth)
  end
  return target
end

--- An instance of a class, which writes a table of its fields unless it has a `write` of its own.
---@param object table
---@param origin gpu.Origin
---@param depth integer
function Reader:fields(object, origin, depth)
  local class = object.__typename
  if class == "torch.Generator" then
    origin.layout = "state"
    object.state = select(2, self:raw(format.GENERATOR_BYTES, "a generator", true))
    return
  end
  if classes.has_preamble(class, origin.version) then origin.preamble = { self:value(depth) } end
  local tag = self:number "int32"
  if tag ~= TAGS.TABLE then
    origin.layout, object.value = "value", self:tagged(tag, depth)
    return
  end
  local number, known = self:reference()
  if known then
    origin.layout, object.value = "value", known
    return
  end
  self.objects[number], self.fields_of[number] = object, origin
  self:entries(object, depth)
  if object.__typename ~= class then origin.obstacle = "it has a field named __typename" end
end

---@param number integer
---@param depth integer
---@return any
function Reader:object(number, depth)
  -- The oldest files have no version before the class.
  local class = self:string()
  local version = class:match "^V (.*)$"
  if version then class = self:string() end

  local encoding, kind, is_cuda = classes.parse(class)
  if encoding then
    if encoding == "int64" then encoding = self.long end
    local origin = { is_storage = kind == "Storage", is_cuda = is_cuda }
    local tensor = arrays.allocate({ encoding = encoding }, self.options, origin)
    self.objects[number] = tensor
    if origin.is_storage then
      self:storage(tensor, encoding)
    else
      self:tensor(tensor, encoding, depth)
    end
    return tensor
  end

  if classes.has_own_layout(class) then
    local problem = "it holds a %s, a class with a layout of its own. Make that a table in Torch7"
    self:refuse(problem, show(class))
  end
  local object, origin = { __typename = class }, { is_object = true, version = version }
  self.objects[number], origins[object] = object, origin
  self.classes[class] = self.file:position()
  self:fields(object, origin, depth)
  self.classes[class] = self.file:position()
  return object
end

--- The bytecode is kept for saving, and never loaded. The upvalues are data like any other.
---@param tag integer
---@param number integer?
---@param depth integer
---@return table
function Reader:stand_in(tag, number, depth)
  local stand_in = { __typename = "function" }
  if number then self.objects[number] = stand_in end
  local _, code = self:raw(self:count("int32", "a function's length"), "a function", true)
  origins[stand_in] = { tag = tag, code = code, reading = self.identity }
  classes.note_loaded { ["function"] = true }
  stand_in.upvalues = self:value(depth)
  return stand_in
end

---@param tag integer
---@param depth integer how many tables and objects are around this value
---@return any
function Reader:tagged(tag, depth)
  if tag == TAGS.NIL then return nil end
  if tag == TAGS.STRING then return self:string() end
  if tag == TAGS.BOOLEAN then return self:number "int32" == 1 end
  if tag == TAGS.NUMBER then
    local number = self:number "float64"
    local is_plain = math.abs(number) <= 2 ^ 53 and 1 / number ~= -math.huge
    return is_plain and tointeger(number) or number
  end
  if tag < 0 or tag > TAGS.FUNCTION then fail("%d is no type of value", tag) end
  -- Past the deepest table there is still room for a tensor and its storage.
  if depth >= format.MAX_DEPTH + (tag == TAGS.OBJECT and 2 or 0) then
    self:refuse("its tables are nested more than %d deep", format.MAX_DEPTH)
  end
  if tag == TAGS.OLDEST_FUNCTION then return self:stand_in(tag, nil, depth + 1) end
  local number, known = self:reference()
  if known then return known end
  if tag == TAGS.OBJECT then return self:object(number, depth + 1) end
  if tag ~= TAGS.TABLE then return self:stand_in(tag, number, depth + 1) end
  local plain = {}
  self.objects[number] = plain
  self:entries(plain, depth + 1)
  if plain.__typename then origins[plain] = {} end -- so that it is not taken for a copied object
  return plain
end

---@param depth integer
---@return any
function Reader:value(depth) return self:tagged(self:number "int32", depth) end

--- The one value of the file, with its tensors still empty.
---@return any
function Reader:outline()
  local file = self.file
  local value, left = self:value(0), file:remaining()
  if left > 0 and (self.form ~= "text" or left > CHUNK_BYTES or file:read(left):find "%S") then
    file:seek(file:position() + file:remaining() - left)
    self.is_sound = next(self.classes) == nil
    fail "the file goes on after its value, and only one can be loaded from it"
  end
  if value == nil then self:refuse "it holds nothing but nil" end
  return value
end

function Reader:fill()
  for _, storage in ipairs(self.storages) do
    self.file:seek(storage.position)
    self.file:readTensor(storage.encoding, storage.form, storage.vector:resize(storage.count))
  end
  for _, view in ipairs(self.views) do
    view[1]:set(view[2], view[3], view[4], view[5])
  end
end

--- Nothing marks a class that writes a layout of its own, so such a file looks like a damaged one.
---@param cause string
---@return string
function Reader:explain(cause)
  cause = ("%s (at byte %.0f)"):format(cause, self.file:position())
  if self.is_sound then return cause end
  local suspects = {}
  for class in pairs(self.classes) do
    suspects[#suspects + 1] = class
  end
  if #suspects == 0 then
    return cause:find "^the file" and cause or "the file is damaged: " .. cause
  end
  -- The likeliest first: those of other packages than nn, and then the latest.
  table.sort(suspects, function(a, b)
    local first, second = a:find "^nn%." ~= nil, b:find "^nn%." ~= nil
    if first ~= second then return second end
    return self.classes[a] > self.classes[b]
  end)
  local shown = {}
  for i = 1, math.min(#suspects, SHOWN_CLASSES) do
    shown[i] = "class " .. show(suspects[i])
  end
  return (
    "%s. Either it is truncated or altered, or a class writes a layout of its own, "
    .. "which only Torch7 can read: %s%s"
  ):format(
    cause:gsub("^the file is [%a ]+: ", ""),
    table.concat(shown, ", "),
    #suspects > #shown and "..." or ""
  )
end

---@param start string
---@return gpu.FileForm?
local function form_of(start)
  if start:gsub("^" .. BYTE_ORDER_MARK, ""):find "^%s*[0-8][ \t\r]*\n" then return "text" end
  return start:sub(2, 4) == "\0\0\0" and start:byte() <= TAGS.FUNCTION and "little" or nil
end

---@param file gpu.File
---@param options gpu.LoadOptions
---@param long string
---@return gpu.T7Reader
local function start_reading(file, options, long)
  file:seek(0)
  local start = checks.start(file)
  if start:find "^%d\r%d" then fail "its line ends were changed to CR. Use the original file" end
  local form = form_of(start) or fail "this is not a .t7 file: it does not start with a Torch7 type"
  file:seek(start:sub(1, 3) == BYTE_ORDER_MARK and 3 or 0)
  return setmetatable({
    file = file,
    options = options,
    form = form,
    long = long,
    crlf = form == "text" and start:find "^[^\n]*\r\n" ~= nil,
    objects = {},
    storages = {},
    storage_of = {},
    views = {},
    fields_of = {},
    classes = {},
    identity = {},
  }, Reader)
end

local t7 = {}

--- The format has no signature, but the first table or object always has the number 1. Its size, or
--- the length of its version, follows.
---@param start string
---@return boolean
function t7.recognizes(start)
  if form_of(start) == "text" then
    return start:gsub("^" .. BYTE_ORDER_MARK, ""):find "^%s*[34]%s+1%s+[1-9]" ~= nil
  end
  return start:find "^[\3\4]%z%z%z\1%z%z%z" ~= nil and start:sub(9, 12) ~= "\0\0\0\0"
end

--- Whether a file whose name says nothing may hold a lone number or the like. As text, that is too
--- much like any column of numbers.
---@param start string
---@return boolean
function t7.may_start(start) return form_of(start) == "little" and start:byte() ~= TAGS.NIL end

---@param file gpu.File
---@param options gpu.LoadOptions
---@return any
---@return gpu.SaveOptions?
function t7.read(file, options)
  local explanation
  -- Nothing in a binary file says that it comes from a system whose longs have 32 bits.
  for _, long in ipairs { "int64", "long32" } do
    local reader = start_reading(file, options, long)
    local finished, outcome = pcall(reader.outline, reader)
    if finished then
      reader:fill()
      classes.note_loaded(reader.classes)
      return outcome, { text = reader.form == "text" }
    end
    -- A missing GPU or Ctrl-C is no fault of the file.
    if type(outcome) == "string" and not outcome:find "%f[%w]file:%a+: " then error(outcome, 0) end
    explanation = explanation or reader:explain(checks.cause(outcome))
    if reader.form == "text" then break end
  end
  return fail("%s", explanation)
end

return t7
