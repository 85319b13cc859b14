-- Runs a function inside gpu.capture, on the stand-ins, and sees what else it does.
local gpu = require "gpu"
local guards = require "gpu.compile.guards"
local inputs = require "gpu.compile.inputs"
local internal = require("gpu.native").internal
local reach = require "gpu.compile.reach"
local tree = require "gpu.tree"

local layout = internal.layout
local unpack = table.unpack or unpack

---@class gpu.Trial: gpu.Surroundings
---@field graph gpu.Graph
---@field before gpu.Reach what fn could reach before it ran
---@field results { n: integer, [integer]: any }
---@field problem? { [1]: any } the error that fn raised
---@field assignments any[][]
---@field guards gpu.Guard[]
---@field rearranged table<integer, gpu.Tensor> what staged arguments were set or resized to
---@field kept? string why a replay would not do all that fn did
---@field keeps_tensor? boolean fn has stored a tensor that only this graph gives its values

local function pack(...) return { n = select("#", ...), ... } end

local function shallow_copy(fields, replacements)
  local copy = {}
  for key, value in next, fields do
    copy[key] = replacements[value] or value
  end
  return copy
end

--- A staged tensor itself views its stand-in while fn runs, and its tables stay the caller's. Only
--- one that fn also knows by name must be another object, in copies of the tables that lead to it.
---@param call gpu.Call
---@param stand_ins table<integer, gpu.Tensor>
---@param reached gpu.Reach
---@return table<any, any> replacements, table<integer, gpu.Tensor> spares
local function prepare(call, stand_ins, reached)
  local replacements, spares = {}, {}
  for i, stand_in in pairs(stand_ins) do
    local view = internal.viewLike(stand_in, stand_in, (select(4, layout(stand_in))))
    if reached.name[call.tensors[i]] then
      replacements[call.tensors[i]], tree.frozen[view] = view, tree.frozen[call.tensors[i]]
    else
      spares[i] = view
    end
  end
  local grew = next(replacements) ~= nil
  while grew do
    grew = false
    for at = #call.tables, 1, -1 do
      local fields = call.tables[at]
      for _, value in next, fields do
        if replacements[value] and not replacements[fields] then
          replacements[fields], grew = {}, true
        end
      end
    end
  end
  for _, fields in ipairs(call.tables) do
    if replacements[fields] then
      for key, value in next, fields do
        replacements[fields][key] = replacements[value] or value
      end
      debug.setmetatable(replacements[fields], debug.getmetatable(fields))
    end
  end
  return replacements, spares
end

local function swap(call, spares)
  for i, spare in pairs(spares) do
    internal.swapViews(call.tensors[i], spare)
  end
end

--- Lists what fn has assigned to the tables, and takes it back.
---@param tables table[]
---@param snapshots table[]
---@return any[][]
local function undo_assignments(tables, snapshots)
  local assignments = {}
  for position, fields in ipairs(tables) do
    local before, first = snapshots[position], #assignments + 1
    for key, value in next, fields do
      local old = before[key]
      if not rawequal(value, old) and (value == value or old == old) then
        assignments[#assignments + 1] = { position, key, value }
      end
    end
    for key in next, before do
      if rawget(fields, key) == nil then assignments[#assignments + 1] = { position, key } end
    end
    for i = first, #assignments do
      rawset(fields, assignments[i][2], before[assignments[i][2]])
    end
  end
  return assignments
end

local function view_hashes(tensors, hashes)
  for _, tensor in ipairs(tensors) do
    hashes[tensor] = select(2, layout(tensor)) or false
  end
  return hashes
end

--- Finds what fn has done that a replay would not.
---@param self gpu.Trial
---@param roots any[]
---@param hashes table<gpu.Tensor, number|false> of what fn could reach before it ran
---@param spares table<integer, gpu.Tensor>
local function look_around(self, roots, hashes, spares)
  self.reached = reach.from(roots)
  for _, tensor in ipairs(self.reached.tensors) do
    local _, _, storage = layout(tensor)
    if storage and storage > self.newest and not hashes[tensor] then
      self.kept = ("it keeps a new tensor in '%s'"):format(tostring(self.reached.name[tensor]))
      self.keeps_tensor = true
    end
  end
  for tensor, hash in pairs(hashes) do
    if (select(2, layout(tensor)) or false) ~= hash then
      self.kept = self.kept or "it frees, sets or resizes a tensor that it did not make"
    end
  end
  for i, stand_in in pairs(self.stand_ins) do
    local _, hash = layout(self.given.tensors[i])
    if not hash or hash ~= select(2, layout(stand_in)) then
      self.rearranged[i] = spares[i] or self.given.tensors[i]
      self.kept = self.kept or "it frees, sets or resizes an argument"
    end
  end
end

--- Moves a refusal to record from a line of this module, such as print's, to the user's.
local function at_users_line(problem)
  if type(problem) ~= "string" or not problem:find("gpu.capture", 1, true) then return problem end
  for level = 2, math.huge do
    local frame = debug.getinfo(level, "Slf")
    if not frame or frame.func == xpcall then break end
    if frame.currentline > 0 and not reach.is_own(frame.source) then
      return ("%s:%d: %s"):format(
        frame.short_src,
        frame.currentline,
        (problem:gsub("^[^\n]-:%d+: ", ""))
      )
    end
  end
  return (problem:gsub("^[^\n]-:%d+: ", ""))
end

---@param fn function
---@param reached gpu.Reach
local function call_guarded(fn, reached, ...)
  guards.start()
  for part in next, reached.name do
    if type(part) == "table" and tree.has_mode(part) then guards.add(part, "training") end
  end
  return fn(...)
end

---@param fn function
---@param call gpu.Call
---@param plan fun(reached: gpu.Reach): gpu.Inputs
---@param ... any the arguments
---@return gpu.Trial, gpu.Inputs
return function(fn, call, plan, ...)
  local roots = { fn } -- and what its arguments lead to unseen, as an optimizer does to a model
  for i = 1, call.n do
    roots[#roots + 1] = call[i] or nil
  end
  local reached, newest = reach.from(roots), gpu.empty(0, { device = "cpu" }):storageId()
  local planned = plan(reached)
  local hashes = view_hashes(reached.tensors, {})
  for i, hash in pairs(planned.bound) do
    hashes[call.tensors[i]] = hash
  end
  if not planned.late then
    inputs.make_stand_ins(planned, call)
    inputs.load(planned, nil, call.tensors) -- now, since fn may free them
  end
  ---@type gpu.Trial
  ---@diagnostic disable-next-line: missing-fields
  local self = { stand_ins = planned.stand_ins, newest = newest, before = reached, rearranged = {} }

  local function run(...)
    if planned.late then inputs.make_stand_ins(planned, call) end
    local replacements, spares = prepare(call, planned.stand_ins, reached)
    local given, snapshots = { tensors = shallow_copy(call.tensors, replacements) }, {}
    given.tables = shallow_copy(call.tables, replacements)
    for i, fields in ipairs(given.tables) do
      snapshots[i] = shallow_copy(fields, {})
    end
    local arguments = shallow_copy({ ... }, replacements)
    swap(call, spares)
    local count = select("#", ...)
    self.results = pack(
      xpcall(
        function() return call_guarded(fn, reached, unpack(arguments, 1, count)) end,
        at_users_line
      )
    )
    self.given, self.guards = given, guards.finish()
    local looked, problem = pcall(look_around, self, roots, hashes, spares)
    swap(call, spares)
    self.assignments = undo_assignments(given.tables, snapshots)
    if not looked then error(problem, 0) end
  end
  self.graph = gpu.capture(run, ...)
  local results = self.results
  self.problem = not results[1] and { results[2] } or nil
  self.results = results[1] and pack(unpack(results, 2, results.n)) or pack()
  return self, planned
end
