-- gpu.compile: a function that records another, and replays its recordings.
local call_of = require "gpu.compile.call"
local cause = require "gpu.cause"
local gpu = require "gpu"
local internal = require("gpu.native").internal
local reach = require "gpu.compile.reach"
local recording = require "gpu.compile.recording"

local compile = {}

local MOST_RECORDINGS = 32
local WARN_AFTER = 50 -- calls in a row that had to record

---@class gpu.Compiled
---@field [integer] gpu.Recording the latest used first
---@field misses integer
---@field is_recording? boolean

--- Weak both ways: only the function itself keeps its recordings.
---@type table<function, gpu.Compiled>
local compiled_as = setmetatable({}, { __mode = "kv" })

---@param fn function|table
---@return string # "train.lua:12: "
local function place_of(fn)
  local info = type(fn) == "function" and debug.getinfo(fn, "S")
  return info and info.linedefined > 0 and ("%s:%d: "):format(info.short_src, info.linedefined)
    or ""
end

---@param self gpu.Compiled
---@param at integer
local function drop(self, at) table.remove(self, at).graph:free() end

-- Recordings give way when memory runs out, but for each function's latest, which may be running.
internal.onShortOfMemory(function()
  for _, self in pairs(compiled_as) do
    for at = #self, self.is_recording and 1 or 2, -1 do
      drop(self, at)
    end
  end
end)

---@param self gpu.Compiled
---@param call gpu.Call
---@return gpu.Recording? found
---@return gpu.Recording? earlier one that would do, but for the memory of the tensors
local function find(self, call)
  local at, earlier = 1, nil
  while self[at] do
    local candidate = self[at]
    local is_obsolete, is_stale = recording.is_obsolete(candidate), recording.is_stale(candidate)
    local is_alike = not is_obsolete
      and call_of.matches(call, candidate.tokens)
      and recording.has_mode(candidate)
    if is_alike and not is_stale and recording.accepts(candidate, call.tensors) then
      if at > 1 then table.insert(self, 1, table.remove(self, at)) end
      return candidate
    end
    earlier = earlier or is_alike and candidate or nil
    if is_obsolete or is_stale and candidate ~= earlier then
      drop(self, at)
    else
      at = at + 1
    end
  end
  return nil, earlier
end

--- Drops the longest unused, and `earlier` if it is stale or the new recording serves its calls.
---@param self gpu.Compiled
---@param earlier? gpu.Recording
---@param plan gpu.Inputs
local function make_room(self, earlier, plan)
  local superseded = earlier ~= nil
  for i, hash in pairs(plan.bound) do
    superseded = superseded and earlier ~= nil and earlier.inputs.bound[i] == hash
  end
  superseded = superseded or earlier ~= nil and recording.is_stale(earlier)
  for at = #self, 1, -1 do
    if at >= MOST_RECORDINGS or superseded and self[at] == earlier then drop(self, at) end
  end
end

local function warn(fn, reason)
  local text =
    "%sgpu.compile: %d calls in a row have been recorded afresh, which is slow, since %s\n"
  io.stderr:write(text:format(place_of(fn), WARN_AFTER, reason))
end

--- A tail call leaves no line behind, so the error then gets the function's.
local function reword(fn, problem)
  if type(problem) ~= "string" then return problem end
  problem = problem:gsub("gpu%.capture", "gpu.compile"):gsub("after a replay", "after the call")
  if not problem:find("gpu.compile", 1, true) then return problem end
  return problem:find "^[^\n]-:%d+: " and problem or place_of(fn) .. problem
end

---@param self gpu.Compiled
---@param fn function
---@param call gpu.Call
---@param earlier? gpu.Recording
---@return any ...
local function record(self, fn, call, earlier, ...)
  local function release(plan)
    make_room(self, earlier, plan)
    self.is_recording = true
  end
  local recorded, made = pcall(recording.new, fn, call, earlier, release, ...)
  self.is_recording = false
  if not recorded then error(reword(fn, made), 0) end
  self.misses = self.misses + 1
  if self.misses == WARN_AFTER then
    warn(fn, made.kept or "its arguments or upvalues keep changing. Pass what varies as tensors")
  end
  if made.kept then return recording.serve_once(made, call) end
  table.insert(self, 1, made)
  return recording.serve(made, call)
end

---@param fn function
---@return function
function compile.compile(fn)
  local metatable = type(fn) == "table" and getmetatable(fn)
  if type(fn) ~= "function" and not (type(metatable) == "table" and metatable.__call) then
    local given = fn == nil and "nil" or "a " .. (gpu.isTensor(fn) and "tensor" or type(fn))
    error("gpu.compile: the argument must be a function, not " .. given, 2)
  end
  local self = setmetatable({ misses = 0 }, reach.HIDDEN)
  local function compiled(...)
    -- There it becomes part of the outer recording, or of the tape.
    if internal.isRecording() or select(2, internal.tapeState()) then return fn(...) end
    local is_valid, call = pcall(call_of.describe, gpu.current() or gpu.empty(0):device(), ...)
    if not is_valid then error("gpu.compile: " .. cause(call), 2) end
    local found, earlier = find(self, call)
    if not found then return record(self, fn, call, earlier, ...) end
    if self.misses < WARN_AFTER then self.misses = 0 end
    return recording.serve(found, call)
  end
  compiled_as[compiled] = self
  return compiled
end

---@param compiled function
---@return gpu.Graph[]
function compile.graphs(compiled)
  local self, graphs = compiled_as[compiled], {}
  if not self then error("gpu.graphs: the argument must be a function from gpu.compile", 2) end
  for at, made in ipairs(self) do
    graphs[at] = made.graph
  end
  return graphs
end

return compile
