-- How a recording gets its tensor arguments. One is "staged": copied to a stand-in before each
-- replay, and back if that was written to. Or it is "bound": recorded as it is, so that the
-- recording serves only calls with that very memory.
local gpu = require "gpu"
local internal = require("gpu.native").internal
local spans = require "gpu.compile.spans"

local layout, graph_writes = internal.layout, internal.graphWrites
local writable_view = internal.writableView

local inputs = {}

-- From this size a tensor is bound until a call brings another, so that no model is ever copied.
local LARGE_BYTES = 4 * 2 ^ 20

---@class gpu.Inputs
---@field bound table<integer, number> by position among the call's tensors, a hash of the view
---@field same table<integer, gpu.Tensor> those that fn can tell from another view of their memory
---@field spans gpu.Span[] of the staged ones
---@field staged integer[] their positions
---@field stand_ins table<integer, gpu.Tensor>
---@field late? true the stand-ins are made while recording, so that a replay can do without them
---@field writes table<integer, boolean?> by position; nil if it is not even read

local function view_hash(tensor) return (select(2, layout(tensor))) end

--- Whether the graph uses this memory in a way that a copy of it would miss, or it the copy's.
local function conflicts(graph, tensor, copy_is_written)
  local written = graph_writes(graph, tensor)
  return written or written ~= nil and copy_is_written
end

---@param reached gpu.Reach
---@return table<integer, true>
local function storages_in(reached)
  local storages = {}
  for _, tensor in ipairs(reached.tensors) do
    storages[select(3, layout(tensor)) or 0] = true
  end
  return storages
end

--- Chooses between the two.
---@param call gpu.Call
---@param reached gpu.Reach what fn may also know by name
---@param earlier? gpu.Recording for such arguments, but with other tensors
---@return gpu.Inputs
function inputs.plan(call, reached, earlier)
  local self = { bound = {}, same = {}, spans = {}, staged = {}, stand_ins = {}, writes = {} }
  local tensors, device, named = call.tensors, call[1], storages_in(reached)
  local function may_stage(span, i)
    local tensor = tensors[i]
    if reached.keys[tensor] or call.aliased and call.aliased[span.storage] then return false end
    local varies = earlier and earlier.inputs.bound[i] ~= view_hash(tensor)
    if named[span.storage] then
      return earlier and varies and not conflicts(earlier.graph, tensor, earlier.inputs.writes[i])
    end
    return varies or span.last - span.first < LARGE_BYTES or tensor:device() ~= device
  end
  local all, is_bound = spans.of(tensors), {}
  for _, span in ipairs(all) do
    for _, i in ipairs(span) do
      is_bound[span.storage] = is_bound[span.storage] or not may_stage(span, i)
    end
  end
  for _, span in ipairs(all) do
    local stages = not is_bound[span.storage]
    if stages then self.spans[#self.spans + 1] = span end
    for _, i in ipairs(span) do
      if stages then
        self.staged[#self.staged + 1] = i
      else
        self.bound[i], self.same[i] = view_hash(tensors[i]), reached.keys[tensors[i]] and tensors[i]
      end
    end
  end
  self.late = earlier and true
  return self
end

---@param self gpu.Inputs
---@param call gpu.Call
function inputs.make_stand_ins(self, call)
  for _, span in ipairs(self.spans) do
    local home = call.tensors[span[1]]:device()
    local pinned = home.kind == "cpu" and call[1].kind ~= "cpu"
    spans.allocate(
      span,
      call.tensors,
      { dtype = "uint8", device = home, pinned = pinned },
      self.stand_ins
    )
  end
end

---@param self gpu.Inputs
---@param graph gpu.Graph
---@param call gpu.Call
function inputs.learn_writes(self, graph, call)
  for i, tensor in ipairs(call.tensors) do
    self.writes[i] = graph_writes(graph, self.stand_ins[i] or tensor)
  end
end

--- Whether the staged tensors are apart from the memory that the graph knows by name.
---@param self gpu.Inputs
---@param graph gpu.Graph
---@param tensors gpu.Tensor[]
---@return boolean
function inputs.are_apart(self, graph, tensors)
  for _, i in ipairs(self.staged) do
    if self.writes[i] ~= nil and conflicts(graph, tensors[i], self.writes[i]) then return false end
  end
  return true
end

---@param self gpu.Inputs
---@param tensors gpu.Tensor[]
---@return boolean
function inputs.are_bound_to(self, tensors)
  for i, hash in next, self.bound do
    local _, actual = layout(tensors[i])
    if actual ~= hash or self.same[i] and not rawequal(self.same[i], tensors[i]) then
      return false
    end
  end
  return true
end

--- Copies the call's tensors to their stand-ins, but for those that a replay uses in place.
---@param self gpu.Inputs
---@param graph? gpu.Graph
---@param tensors gpu.Tensor[]
---@param substitutes? gpu.Tensor[] gains each stand-in, and what takes its place
---@return gpu.Tensor[] to, gpu.Tensor[] from what is to be copied back after the replay
function inputs.load(self, graph, tensors, substitutes)
  local copies, originals, to, from = {}, {}, {}, {}
  for _, span in ipairs(self.spans) do
    local stand_in, tensor = self.stand_ins[span[1]], tensors[span[1]]
    if
      substitutes
      and span.is_substitutable
      and internal.canSubstitute(graph, stand_in, tensor)
    then
      table.insert(substitutes, stand_in)
      table.insert(substitutes, tensor)
    else
      for _, i in ipairs(span) do
        local copy, original = writable_view(self.stand_ins[i]), writable_view(tensors[i])
        copies[#copies + 1], originals[#originals + 1] = copy, original
        if self.writes[i] then
          to[#to + 1], from[#from + 1] = original, copy
        end
      end
    end
  end
  if #copies > 0 then gpu.copyEach(copies, originals) end
  return to, from
end

--- For a graph that runs only once. The stand-ins that fn has freed were loaded before it ran.
---@param self gpu.Inputs
---@param graph gpu.Graph
---@param tensors gpu.Tensor[]
function inputs.replay_once(self, graph, tensors)
  for at = #self.spans, 1, -1 do
    if self.stand_ins[self.spans[at][1]]:isFreed() then
      if self.late then
        error("gpu.compile: the function frees an argument in some calls only", 0)
      end
      table.remove(self.spans, at)
    end
  end
  local to, from = inputs.load(self, graph, tensors)
  graph()
  gpu.copyEach(to, from)
end

return inputs
