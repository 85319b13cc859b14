-- What a call hands to its caller: its results, and what it assigns to its arguments' tables. The
-- tensors and tables that fn made are kept as patterns, and each call gets copies of them.
local gpu = require "gpu"
local internal = require("gpu.native").internal
local reach = require "gpu.compile.reach"
local spans = require "gpu.compile.spans"

local is_tensor, layout, view_like = gpu.isTensor, internal.layout, internal.viewLike
local unpack = table.unpack or unpack

local outputs = {}

---@class gpu.Outputs
---@field results { n: integer, [integer]: any }
---@field assignments { [1]: integer, [2]: any, [3]: any }[] a table's position, a key and a value
---@field given_tensors table<gpu.Tensor, integer> arguments, and their positions
---@field given_tables table<table, integer>
---@field views table<gpu.Tensor, { position?: integer, start: integer }> of an argument, or else of
--- what fn knows by name
---@field named table<integer, true> the storages of the results that fn knows by name
---@field made gpu.Tensor[]
---@field spans gpu.Span[] of those
---@field tables table[]
---@field hides_tensor? boolean a function or metatable among them holds one that fn made

--- What fn was given and what it left behind.
---@class gpu.Surroundings
---@field given { tensors: gpu.Tensor[], tables: table[] }
---@field stand_ins table<integer, gpu.Tensor>
---@field newest integer the id of the last storage that was made before fn ran
---@field reached gpu.Reach after it ran

local function inverse(list)
  local position = {}
  for i, value in ipairs(list) do
    position[value] = i
  end
  return position
end

---@param results { n: integer, [integer]: any }
---@param assignments any[][]
---@param around gpu.Surroundings
---@return gpu.Outputs
function outputs.new(results, assignments, around)
  local self = { results = results, assignments = assignments, made = {}, tables = {} }
  self.given_tensors, self.given_tables, self.views, self.named = {}, {}, {}, {}
  local tensor_at, table_at = inverse(around.given.tensors), inverse(around.given.tables)
  local staged_in, named = {}, {}
  for i, stand_in in pairs(around.stand_ins) do
    staged_in[select(3, layout(stand_in)) or 0] = i
  end
  for _, tensor in ipairs(around.reached.tensors) do
    named[select(3, layout(tensor)) or 0] = true
  end

  local function add_tensor(tensor)
    local _, _, storage, start = layout(tensor)
    local position = staged_in[storage]
    if position then
      start = start - spans.start(around.stand_ins[position])
      self.views[tensor] = { position = position, start = start }
    elseif storage and (storage <= around.newest or named[storage]) then
      self.views[tensor], self.named[storage] = { start = start }, true
    elseif storage then
      self.made[#self.made + 1] = tensor
    end
  end
  local pending, seen, opaque = {}, {}, {}
  local function add(value)
    local inner = type(value) == "table" and debug.getmetatable(value)
      or type(value) == "function" and value
    if inner and not around.reached.name[inner] then opaque[#opaque + 1] = inner end
    if type(value) ~= "table" and not is_tensor(value) or seen[value] then return end
    seen[value] = true
    self.given_tensors[value], self.given_tables[value] = tensor_at[value], table_at[value]
    if tensor_at[value] or table_at[value] then return end
    if around.reached.name[value] then
      if is_tensor(value) then self.named[select(3, layout(value)) or 0] = true end
      return
    end
    if type(value) ~= "table" then return add_tensor(value) end
    self.tables[#self.tables + 1], pending[#pending + 1] = value, value
  end
  for i = 1, results.n do
    add(results[i])
  end
  for _, assignment in ipairs(assignments) do
    add(assignment[2])
    add(assignment[3])
  end
  while #pending > 0 do
    for key, value in next, table.remove(pending) do
      add(key)
      add(value)
    end
  end
  for _, tensor in ipairs(#opaque > 0 and reach.from(opaque).tensors or {}) do
    self.hides_tensor = self.hides_tensor or (select(3, layout(tensor)) or 0) > around.newest
  end
  self.spans = spans.of(self.made)
  for _, span in ipairs(self.spans) do
    local first = self.made[span[1]]
    span.options = { dtype = "uint8", device = first:device(), pinned = first:isPinned() }
  end
  return self
end

--- The memory for one call's results. It comes before the replay, so that a call which runs out of
--- memory has no effect.
---@param self gpu.Outputs
---@param substitutes? gpu.Tensor[] gains each pattern that the replay need not write, and its copy
---@return gpu.Tensor[] copies
function outputs.allocate(self, substitutes)
  local copies = {}
  for _, span in ipairs(self.spans) do
    spans.allocate(span, self.made, span.options, copies)
    if substitutes and span.is_substitutable then
      table.insert(substitutes, self.made[span[1]])
      table.insert(substitutes, copies[span[1]])
    end
  end
  return copies
end

--- Adds the copies that must follow a replay to two lists.
---@param self gpu.Outputs
---@param copies gpu.Tensor[]
---@param substitutes? gpu.Tensor[]
---@param to gpu.Tensor[]
---@param from gpu.Tensor[]
function outputs.list_copies(self, copies, substitutes, to, from)
  for _, span in ipairs(self.spans) do
    for at = 1, substitutes and span.is_substitutable and 0 or #span do
      to[#to + 1] = internal.writableView(copies[span[at]])
      from[#from + 1] = internal.writableView(self.made[span[at]])
    end
  end
end

--- After a replay, makes the assignments and returns the results.
---@param self gpu.Outputs
---@param call gpu.Call
---@param copies gpu.Tensor[]
---@return any ...
function outputs.deliver(self, call, copies)
  local new = {}
  for i, tensor in ipairs(self.made) do
    new[tensor] = copies[i]
  end
  for tensor, position in next, self.given_tensors do
    new[tensor] = call.tensors[position]
  end
  for fields, position in next, self.given_tables do
    new[fields] = call.tables[position]
  end
  for tensor, view in next, self.views do
    local argument = call.tensors[view.position]
    local start = view.start + (argument and spans.start(argument) or 0)
    new[tensor] = view_like(tensor, argument or tensor, start)
  end
  for _, fields in ipairs(self.tables) do
    new[fields] = {}
  end
  for _, fields in ipairs(self.tables) do
    for key, value in next, fields do
      new[fields][new[key] or key] = new[value] or value
    end
    debug.setmetatable(new[fields], debug.getmetatable(fields))
  end
  for _, assignment in ipairs(self.assignments) do
    local key, value = assignment[2], assignment[3]
    rawset(call.tables[assignment[1]], new[key] or key, new[value] or value)
  end
  local results = {}
  for i = 1, self.results.n do
    results[i] = new[self.results[i]] or self.results[i]
  end
  return unpack(results, 1, self.results.n)
end

return outputs
