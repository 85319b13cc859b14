-- One recording of a function: the calls that it may serve, and how it serves them.
local call_of = require "gpu.compile.call"
local gpu = require "gpu"
local guards = require "gpu.compile.guards"
local inputs = require "gpu.compile.inputs"
local internal = require("gpu.native").internal
local outputs = require "gpu.compile.outputs"
local reach = require "gpu.compile.reach"
local spans = require "gpu.compile.spans"
local tree = require "gpu.tree"
local try = require "gpu.compile.trial"

local layout, unpack = internal.layout, table.unpack or unpack

local recording = {}

---@class gpu.Recording
---@field graph gpu.Graph
---@field tokens table
---@field inputs gpu.Inputs
---@field outputs gpu.Outputs
---@field guards gpu.Guard[]
---@field watched table<gpu.Tensor, number> what it knows by name and uses, and each view's hash
---@field frozen table<gpu.Tensor, any> what it knows by name, and each entry of tree.frozen
---@field links gpu.Link[] the fields and upvalues that lead to what it uses
---@field argument_links gpu.Link[] those that hold a bound argument, which fn may also know by name
---@field changes integer this and the next are counters at the last check
---@field freezes integer
---@field conversions integer
---@field kept? string why it can serve only the call that made it
---@field rearranged table<integer, gpu.Tensor>
---@field is_direct? boolean it runs its steps on the call's own memory, and is no CUDA graph

-- Launching a step by itself costs about as much as copying so many bytes.
local BYTES_FOR_A_LAUNCH, MOST_SUBSTITUTES = 4 * 2 ^ 20, 1000

---@param self gpu.Recording
---@param device gpu.Device
---@return boolean
local function prefers_direct(self, device)
  local graph, planned, made = self.graph, self.inputs, self.outputs
  local bytes_in, count_in = spans.mark_substitutable(planned.spans, planned.stand_ins, graph)
  local bytes_out, count_out = spans.mark_substitutable(made.spans, made.made, graph)
  if count_in + count_out == 0 or count_in + count_out > MOST_SUBSTITUTES then return false end
  return device.kind == "cpu"
    or graph:info().launches <= 2 + (bytes_in + bytes_out) / BYTES_FOR_A_LAUNCH
end

---@param self gpu.Recording
---@param reached gpu.Reach
local function watch(self, reached)
  self.watched, self.frozen = {}, setmetatable({}, { __mode = "k" })
  for _, tensor in ipairs(reached.tensors) do
    self.frozen[tensor] = tree.frozen[tensor] or false
    if internal.graphWrites(self.graph, tensor) ~= nil then
      self.watched[tensor] = select(2, layout(tensor))
    end
  end
  self.changes = internal.changes()
end

--- What leads to the tensors that fn may have used or returned by name.
---@param trial gpu.Trial
---@param planned gpu.Inputs
---@param made gpu.Outputs
---@param call gpu.Call
---@return gpu.Link[] links, gpu.Link[] argument_links
local function links_of(trial, planned, made, call)
  local is_bound, used, arguments, argument_links = {}, {}, {}, {}
  for i in pairs(planned.bound) do
    is_bound[select(3, layout(call.tensors[i])) or 0] = true
  end
  for _, tensor in ipairs(trial.before.tensors) do
    local _, _, storage = layout(tensor)
    if storage and (made.named[storage] or internal.graphWrites(trial.graph, tensor) ~= nil) then
      table.insert(is_bound[storage] and arguments or used, tensor)
    end
  end
  for _, link in ipairs(reach.links(trial.before, arguments)) do
    if gpu.isTensor(link[3]) and not call.position[link[1]] then
      argument_links[#argument_links + 1] = link
    end
  end
  return reach.links(trial.before, used), argument_links
end

--- Records a call. An error of fn's is raised, and the work before it is dropped: unless fn has
--- kept a tensor, which would then never get its values.
---@param fn function
---@param call gpu.Call
---@param earlier? gpu.Recording for such arguments, but with other tensors
---@param release fun(plan: gpu.Inputs) is called once `earlier` has been consulted
---@param ... any
---@return gpu.Recording
function recording.new(fn, call, earlier, release, ...)
  local freezes, conversions = tree.freezes, tree.conversions
  local trial, planned = try(fn, call, function(reached)
    local plan = inputs.plan(call, reached, earlier)
    release(plan)
    return plan
  end, ...)
  local graph = trial.graph
  inputs.learn_writes(planned, graph, call)
  local apart = inputs.are_apart(planned, graph, call.tensors)
  if trial.problem or not apart then
    if trial.keeps_tensor and apart then inputs.replay_once(planned, graph, call.tensors) end
    graph:free()
    if trial.problem then error(trial.problem[1], 0) end
    error(
      "gpu.compile: the function also uses an argument's memory in another way, and writes to it. "
        .. "Pass every view of that memory as an argument",
      0
    )
  end
  local made = outputs.new(trial.results, trial.assignments, trial)
  local links, argument_links = links_of(trial, planned, made, call)
  ---@type gpu.Recording
  ---@diagnostic disable-next-line: missing-fields
  local self = {
    graph = graph,
    tokens = call_of.tokens(call),
    inputs = planned,
    outputs = made,
    guards = trial.guards,
    links = links,
    argument_links = argument_links,
    freezes = freezes,
    conversions = conversions,
    kept = trial.kept,
    rearranged = trial.rearranged,
  }
  if freezes ~= tree.freezes or conversions ~= tree.conversions then
    self.kept = self.kept or "it calls nn.freeze or nn.to"
  end
  if self.outputs.hides_tensor then self.kept = "it returns a function that holds a new tensor" end
  if not reach.are_intact(self.links) then
    self.kept = self.kept or "it assigns to an upvalue or field that leads to one of its tensors"
  end
  watch(self, trial.reached)
  self.is_direct = not self.kept and prefers_direct(self, call[1])
  return self
end

--- Whether fn would now use other tensors by name.
---@param self gpu.Recording
---@return boolean
function recording.is_obsolete(self)
  return self.conversions ~= tree.conversions or not reach.are_intact(self.links)
end

--- Whether one of its tensors, which may have been an argument, has been freed, set, resized or
--- replaced.
---@param self gpu.Recording
---@return boolean
function recording.is_stale(self)
  if not reach.are_intact(self.argument_links) then return true end
  local changes = internal.changes()
  if changes == self.changes then return false end
  for tensor, hash in next, self.watched do
    local _, actual = layout(tensor)
    if actual ~= hash then return true end
  end
  if internal.graphIsStale(self.graph) then return true end
  self.changes = changes
  return false
end

--- Whether the models are in the modes that it recorded.
---@param self gpu.Recording
---@return boolean
function recording.has_mode(self)
  if self.freezes ~= tree.freezes then
    for tensor, frozen in next, self.frozen do
      if (tree.frozen[tensor] or false) ~= frozen then return false end
    end
    self.freezes = tree.freezes
  end
  return guards.hold(self.guards)
end

---@param self gpu.Recording
---@param tensors gpu.Tensor[]
---@return boolean
function recording.accepts(self, tensors)
  return inputs.are_bound_to(self.inputs, tensors)
    and inputs.are_apart(self.inputs, self.graph, tensors)
end

---@param self gpu.Recording
---@param call gpu.Call
---@return any ...
function recording.serve(self, call)
  local substitutes = self.is_direct and {} or nil
  local copies = outputs.allocate(self.outputs, substitutes)
  local to, from = inputs.load(self.inputs, self.graph, call.tensors, substitutes)
  outputs.list_copies(self.outputs, copies, substitutes, to, from)
  if substitutes then
    internal.replayOn(self.graph, unpack(substitutes))
  else
    self.graph()
  end
  if #to > 0 then gpu.copyEach(to, from) end
  guards.apply(self.guards)
  return outputs.deliver(self.outputs, call, copies)
end

--- Does to an argument what fn did to its stand-in.
local function rearrange(argument, stand_in, outcome)
  if outcome:isFreed() then return argument:free() end
  if outcome:storageId() ~= stand_in:storageId() then return argument:set(outcome) end
  if argument:nElement() == 0 then return argument:resize(outcome:size()):copy(outcome) end
  local start = select(4, layout(outcome)) - select(4, layout(stand_in))
  argument:set(internal.viewLike(outcome, argument, select(4, layout(argument)) + start))
end

local function finish(self, call, ...)
  for i, outcome in pairs(self.rearranged) do
    rearrange(call.tensors[i], self.inputs.stand_ins[i], outcome)
  end
  self.graph:free()
  return ...
end

--- Serves the call that made it, which gets the recorded tensors themselves.
---@param self gpu.Recording
---@param call gpu.Call
---@return any ...
function recording.serve_once(self, call)
  inputs.replay_once(self.inputs, self.graph, call.tensors)
  return finish(self, call, outputs.deliver(self.outputs, call, self.outputs.made))
end

return recording
