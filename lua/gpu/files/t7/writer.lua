-- Writes a .t7 in two steps. The first checks the value and finds the views of each storage.
local checks = require "gpu.files.checks"
local classes = require "gpu.files.t7.classes"
local format = require "gpu.files.t7.format"
local native = require "gpu.native"
local origins = require "gpu.files.origins"
local packing = require "gpu.files.t7.packing"

local gpu, internal = native.functions, native.internal
local fail, show, TAGS = checks.fail, checks.show, format.TAGS
local unpack = table.unpack or unpack

local KEY_ORDER = { number = 1, string = 2, boolean = 3 }
local SHOWN_KEYS = 12

--- Sorted, so that the same value gives the same bytes. Tables and tensors come last, in any order.
---@param source table
---@param left_out? string
---@return any[]
local function sorted_keys(source, left_out)
  local keys, others = {}, {}
  for key in next, source do
    if key ~= left_out then table.insert(KEY_ORDER[type(key)] and keys or others, key) end
  end
  table.sort(keys, function(a, b)
    if type(a) ~= type(b) then return KEY_ORDER[type(a)] < KEY_ORDER[type(b)] end
    if type(a) == "boolean" then return b and not a end
    return a < b
  end)
  for _, key in ipairs(others) do
    keys[#keys + 1] = key
  end
  return keys
end

--- The origin of a loaded object or function, unless it has been made a plain table since.
---@param value table
---@return gpu.Origin?
local function typed_origin(value)
  local origin = origins[value]
  local is_typed = origin and (origin.is_object or origin.code)
  return is_typed and type(rawget(value, "__typename")) == "string" and origin or nil
end

---@param vector gpu.Tensor
---@return boolean # whether it can be written as a storage
local function is_whole(vector) return vector:numel() == 0 or vector:isSetTo(vector:storage()) end

--- The storage that a tensor was loaded over, if it is still empty and that is still whole.
---@param tensor gpu.Tensor
---@return { storage: gpu.Tensor, offset: integer }?
local function spare_of(tensor)
  local spare = tensor:nElement() == 0 and origins[tensor] and origins[tensor].spare
  return spare and not spare.storage:isFreed() and is_whole(spare.storage) and spare or nil
end

--- The tensors of one storage and dtype, and how they are written.
---@class gpu.T7Group
---@field tensors gpu.Tensor[]
---@field plan gpu.Packing? unless it is empty
---@field encoding string
---@field is_cuda boolean?

---@class gpu.T7Writer
---@field file gpu.File
---@field form gpu.FileForm
---@field path any[] the keys that lead to the value being surveyed
---@field keys table<table, any[]>
---@field groups table<string|gpu.Tensor, gpu.T7Group> by storage and dtype, or by empty tensor
---@field group_of table<gpu.Tensor, gpu.T7Group>
---@field reading table? the reading that the functions come from
---@field numbers table<any, integer> of all that has been written
---@field written integer
local Writer = {}
Writer.__index = Writer

---@param depth integer
---@return string # "value.layers[2]"
function Writer:place(depth)
  local place = "value"
  for d = 1, math.min(depth, SHOWN_KEYS) do
    local key = self.path[d]
    local is_name = type(key) == "string" and key:find "^[%a_][%w_]*$"
    place = place .. (is_name and "." .. key or "[" .. show(key) .. "]")
  end
  return place .. (depth > SHOWN_KEYS and "..." or "")
end

---@param tensor gpu.Tensor
---@param depth integer
function Writer:survey_tensor(tensor, depth)
  if tensor:isFreed() then fail("%s is a tensor that has been freed", self:place(depth)) end
  if self.group_of[tensor] then return end
  local spare = spare_of(tensor)
  if spare then
    self:survey_tensor(spare.storage, depth)
    self.group_of[tensor] = self.group_of[spare.storage]
    return
  end
  local key = tensor:nElement() == 0 and tensor
    or ("%.0f %s"):format(tensor:storageId(), tensor:dtype())
  if origins[tensor] and origins[tensor].is_storage and not is_whole(tensor) then
    local problem = "%s was loaded as a storage, and is no longer all of one. Save a clone of it"
    fail(problem, self:place(depth))
  end
  self.groups[key] = self.groups[key] or { tensors = {} }
  self.group_of[tensor] = self.groups[key]
  table.insert(self.groups[key].tensors, tensor)
end

--- Why Torch7 would not get back the object or function that a table stands for.
---@param value table
---@return string?
function Writer:obstacle(value)
  local origin, class = typed_origin(value), rawget(value, "__typename")
  if not origin then
    local is_copy = not origins[value] and classes.was_loaded(class)
    return is_copy and "it is a copy of the loaded table. Change that one instead" or nil
  end
  if origin.code then
    self.reading = self.reading or origin.reading
    -- Each file numbers the upvalues that its functions share from 1.
    if self.reading ~= origin.reading then return "another function comes from another load" end
    if type(value.upvalues) ~= "table" then return "it has lost its upvalues" end
  elseif origin.layout == "state" then
    local is_state = type(value.state) == "string" and #value.state == format.GENERATOR_BYTES
    if not is_state then return "its state is not a generator's" end
  end
  local only = origin.code and "upvalues" or origin.layout
  for _, key in ipairs(only and self.keys[value] or {}) do
    if key ~= only then return "it has no place for the field " .. show(key) end
  end
  return origin.obstacle
end

---@param value table
---@param depth integer
function Writer:survey_table(value, depth)
  if self.keys[value] then return end
  if depth >= format.MAX_DEPTH then
    fail("the tables in %s are nested more than %d deep", self:place(depth), format.MAX_DEPTH)
  end
  local origin = typed_origin(value)
  self.keys[value] = sorted_keys(value, origin and "__typename")
  local obstacle = self:obstacle(value)
  if obstacle then
    local problem = "%s cannot be saved as a %s: %s. Without its __typename it is a plain table"
    fail(problem, self:place(depth), show(value.__typename), obstacle)
  end
  for _, key in ipairs(self.keys[value]) do
    self.path[depth + 1] = key
    self:survey(key, depth + 1)
    self:survey(rawget(value, key), depth + 1)
  end
  if origin and origin.preamble then self:survey(origin.preamble[1], depth + 1) end
end

---@param value any
---@param depth integer
function Writer:survey(value, depth)
  if gpu.isTensor(value) then
    self:survey_tensor(value, depth)
  elseif type(value) == "table" then
    return self:survey_table(value, depth)
  elseif value ~= nil and not KEY_ORDER[type(value)] then
    local problem = "%s is %s. A .t7 holds tables, tensors, numbers, strings and booleans"
    fail(problem, self:place(depth), show(value))
  elseif type(value) == "number" and value == value and value + 0.0 ~= value then
    local problem = "%s is %d, which a .t7 would round. Put it in an int64 tensor"
    fail(problem, self:place(depth), value)
  end
end

--- Lays out a group's storage, and gives it the class that it was loaded with if it still fits.
---@param group gpu.T7Group
function Writer:arrange(group)
  local first, present, narrow, keeps_all = group.tensors[1], 0, nil, false
  for _, tensor in ipairs(group.tensors) do
    local origin = origins[tensor] or {}
    narrow, group.is_cuda = narrow or origin.encoding, group.is_cuda or origin.is_cuda
    if origin.whole and origin.whole.id == tensor:storageId() then
      present = present + 1
      keeps_all = present == origin.whole.tensors
    end
  end
  group.encoding = first:dtype() == "bfloat16" and "float32" or first:dtype()
  local fits = classes.has_encoding(narrow)
  if first:nElement() > 0 then
    if keeps_all then table.insert(group.tensors, first:storage()) end
    group.plan = packing.plan(group.tensors)
  end
  if fits and group.plan then
    packing.stream(
      group.plan,
      function(elements) fits = fits and self.file:canWriteTensor(narrow, "little", elements) end
    )
  end
  if fits then group.encoding = narrow end
end

---@param value integer
function Writer:int(value) self.file:writeNumbers("int32", self.form, value) end

---@param ... integer
function Writer:longs(...) self.file:writeNumbers("int64", self.form, ...) end

---@param bytes string
function Writer:raw(bytes)
  self.file:write(bytes)
  if self.form == "text" and #bytes > 0 then self.file:write "\n" end
end

---@param text string
function Writer:string(text)
  self:int(#text)
  self:raw(text)
end

--- Writes a tag and a number, and returns whether the contents must follow.
---@param tag integer
---@param identity any
---@return boolean
function Writer:introduce(tag, identity)
  local is_new = not self.numbers[identity]
  if is_new then
    self.written = self.written + 1
    self.numbers[identity] = self.written
  end
  self:int(tag)
  self:int(self.numbers[identity])
  return is_new
end

---@param identity any
---@param class string
---@param version string?
---@return boolean # whether the contents must follow
function Writer:introduce_object(identity, class, version)
  if not self:introduce(TAGS.OBJECT, identity) then return false end
  if version then self:string("V " .. version) end
  self:string(class)
  return true
end

---@param group gpu.T7Group
function Writer:storage(group)
  local encoding = group.encoding
  local class = classes.name(encoding, "Storage", group.is_cuda)
  if not self:introduce_object(group, class, "1") then return end
  if not group.plan then return self:longs(0) end
  self:longs(group.plan.length)
  -- Bytes are raw even in a text file.
  local form = select(2, internal.encoding(encoding)) == 1 and "little" or self.form
  packing.stream(group.plan, function(elements) self.file:writeTensor(encoding, form, elements) end)
  if form ~= self.form then self.file:write "\n" end
end

---@param tensor gpu.Tensor
function Writer:tensor(tensor)
  local group = self.group_of[tensor]
  if origins[tensor] and origins[tensor].is_storage then return self:storage(group) end
  local class, plan = classes.name(group.encoding, "Tensor", group.is_cuda), group.plan
  if not self:introduce_object(tensor, class, "1") then return end
  self:int(tensor:dim())
  self:longs(unpack(tensor:size()))
  local spare, offset = spare_of(tensor), plan and plan.offsets[tensor]
  self:longs(unpack(plan and plan.strides[tensor] or tensor:stride()))
  self:longs(offset or spare and spare.offset or 1)
  if not (offset or spare) then return self:int(TAGS.NIL) end
  self:storage(group)
end

---@param source table
---@param identity any
function Writer:table(source, identity)
  if not self:introduce(TAGS.TABLE, identity) then return end
  self:int(#self.keys[source])
  for _, key in ipairs(self.keys[source]) do
    self:value(key)
    self:value(rawget(source, key))
  end
end

---@param object table
---@param origin gpu.Origin
function Writer:object(object, origin)
  if not self:introduce_object(object, object.__typename, origin.version) then return end
  if origin.preamble then self:value(origin.preamble[1]) end
  if origin.layout == "state" then return self:raw(object.state) end
  if origin.layout == "value" then return self:value(object.value) end
  return self:table(object, origin)
end

---@param stand_in table
---@param origin gpu.Origin
function Writer:stand_in(stand_in, origin)
  if origin.tag == TAGS.OLDEST_FUNCTION then
    self:int(origin.tag)
  elseif not self:introduce(origin.tag, stand_in) then
    return
  end
  self:string(origin.code)
  return self:value(stand_in.upvalues)
end

---@param value any
function Writer:value(value)
  if value == nil then
    self:int(TAGS.NIL)
  elseif type(value) == "number" then
    self:int(TAGS.NUMBER)
    self.file:writeNumbers("float64", self.form, value)
  elseif type(value) == "string" then
    self:int(TAGS.STRING)
    self:string(value)
  elseif type(value) == "boolean" then
    self:int(TAGS.BOOLEAN)
    self:int(value and 1 or 0)
  elseif type(value) ~= "table" then
    self:tensor(value)
  else
    local origin = typed_origin(value)
    if not origin then return self:table(value, value) end
    return (origin.code and self.stand_in or self.object)(self, value, origin)
  end
end

---@param file gpu.File
---@param value any
---@param options gpu.SaveOptions
return function(file, value, options)
  local writer = setmetatable({
    file = file,
    form = options.text and "text" or "little",
    path = {},
    keys = {},
    groups = {},
    group_of = {},
    numbers = {},
    written = 0,
  }, Writer)
  writer:survey(value, 0)
  for _, group in pairs(writer.groups) do
    writer:arrange(group)
  end
  writer:value(value)
end
