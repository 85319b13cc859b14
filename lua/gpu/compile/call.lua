-- A call's arguments, as a list of tokens that is the same wherever one recording may serve.
local internal = require("gpu.native").internal
local is_tensor = require("gpu").isTensor
local spans = require "gpu.compile.spans"
local tree = require "gpu.tree"

local layout, frozen, math_type = internal.layout, tree.frozen, rawget(math, "type")

local call = {}

local MOST_DEPTH = 100
local NIL, NAN, MINUS_ZERO, FLOAT, TENSOR, TABLE, END, SEEN = {}, {}, {}, {}, {}, {}, {}, {}

---@class gpu.Call
---@field [integer] any the tokens
---@field n integer
---@field tensors gpu.Tensor[] among the arguments and in their tables, each once
---@field tables table[] likewise
---@field position table<any, integer> of each of those in its list; 0 for their storages' ids
---@field shares boolean whether two of the tensors have one storage
---@field exposed? gpu.Span[] by address, of the tensors whose memory other code knows
---@field aliased? table<integer, true> the storages that have bytes in common with another

local function push(self, token)
  local n = self.n + 1
  self[n], self.n = token, n
end

local function add_tensor(self, tensor)
  local hash, _, storage, first, last, address = layout(tensor)
  if not hash then tensor:dim() end -- raises the error for a freed tensor
  local tensors, position = self.tensors, self.position
  tensors[#tensors + 1] = tensor
  self.shares = self.shares or position[storage] ~= nil
  position[tensor], position[storage] = #tensors, 0
  if address then
    self.exposed = self.exposed or {}
    table.insert(
      self.exposed,
      { storage = storage, first = address + first, last = address + last }
    )
  end
  push(self, TENSOR)
  push(self, frozen[tensor] and -hash or hash)
end

local function add_value(self, value, depth)
  local kind = type(value)
  if kind == "number" then
    if math_type and math_type(value) == "float" then push(self, FLOAT) end
    push(self, value ~= value and NAN or value == 0 and 1 / value < 0 and MINUS_ZERO or value)
  elseif kind ~= "table" and not (kind == "userdata" and is_tensor(value)) then
    push(self, value == nil and NIL or value)
  elseif self.position[value] then
    push(self, SEEN)
    push(self, kind == "table" and -self.position[value] or self.position[value])
  elseif kind == "userdata" then
    add_tensor(self, value)
  else
    if depth > MOST_DEPTH then
      error(("the arguments' tables nest more than %d deep"):format(MOST_DEPTH), 0)
    end
    self.tables[#self.tables + 1] = value
    self.position[value] = #self.tables
    push(self, TABLE)
    push(self, debug.getmetatable(value) or NIL)
    for key, field in next, value do
      push(self, key)
      add_value(self, field, depth + 1)
    end
    push(self, END)
  end
end

local function add_overlaps(self)
  for _, span in ipairs(spans.of(self.tensors)) do
    for _, i in ipairs(#span > 1 and span or {}) do
      push(self, span[1])
      push(self, i)
      push(self, spans.start(self.tensors[i]) - span.first)
    end
  end
end

--- Memory that was imported twice has two storages, whose copies would not overlap.
local function add_aliases(self)
  table.sort(self.exposed, function(a, b) return a.first < b.first end)
  local open
  for _, span in ipairs(self.exposed) do
    if open and span.first < open.last and span.storage ~= open.storage then
      self.aliased = self.aliased or {}
      self.aliased[span.storage], self.aliased[open.storage] = true, true
    end
    if not open or span.last > open.last then open = span end
  end
  for i, tensor in ipairs(self.aliased and self.tensors or {}) do
    if self.aliased[select(3, layout(tensor))] then push(self, i) end
  end
end

---@param device gpu.Device
---@param ... any
---@return gpu.Call
function call.describe(device, ...)
  local count = select("#", ...)
  -- stylua: ignore
  local self = {
    device, internal.autocastDtype() or internal.tapeState(), count,
    n = 3, tensors = {}, tables = {}, position = {}, shares = false,
  }
  local values = { ... }
  for i = 1, count do
    add_value(self, values[i], 1)
  end
  if self.shares then add_overlaps(self) end
  if self.exposed then add_aliases(self) end
  return self
end

--- Only the tokens, which keep no tensor alive.
---@param self gpu.Call
---@return table
function call.tokens(self)
  local tokens = { n = self.n }
  for i = 1, self.n do
    tokens[i] = self[i]
  end
  return tokens
end

---@param self gpu.Call
---@param tokens table
---@return boolean
function call.matches(self, tokens)
  if self.n ~= tokens.n then return false end
  for i = 1, self.n do
    if not rawequal(self[i], tokens[i]) then return false end
  end
  return true
end

return call
