-- Loading a table of names to tensors, for models and optimizers.
local check = require "gpu.nn.check"
local gpu = require "gpu"
local tree = require "gpu.tree"

local checkpoint = {}

local MOST_LISTED = 5

---@param problems string[] gains one, unless there are no items
---@param format string
---@param items string[]
local function report(problems, format, items)
  if #items == 0 then return end
  table.sort(items)
  local text = table.concat(items, ", ", 1, math.min(#items, MOST_LISTED))
  if #items > MOST_LISTED then text = ("%s and %d more"):format(text, #items - MOST_LISTED) end
  problems[#problems + 1] = format:format(text)
end

---@param root table|gpu.Tensor
---@return table<string, gpu.Tensor>
function checkpoint.named(root)
  local tensors, names = tree.leaves(root)
  local named = {}
  for i, name in ipairs(names) do
    if named[name] then check.fail("two tensors have the name %s", check.value(name)) end
    named[name] = tensors[i]
  end
  return named
end

--- Copies the state's tensors to the targets of their names, or changes nothing and names all that
--- does not fit. A tensor with several names needs only one of them.
---@param targets table<string, gpu.Tensor>
---@param state any
---@param owner string "the model"
---@param partial? boolean whether the state may lack names
function checkpoint.restore(targets, state, owner, partial)
  if type(state) ~= "table" then
    check.expected(state, "the state", "a table of names to tensors")
  end
  local unknown, unlike, conflicts, missing, given_as, overwritten = {}, {}, {}, {}, {}, {}
  for name, source in pairs(state) do
    local target, quoted = targets[name], check.value(name)
    if not target then
      unknown[#unknown + 1] = quoted
    elseif
      not (
        gpu.isTensor(source)
        and source:isSameSizeAs(target)
        and tree.floating(source) == tree.floating(target)
      )
    then
      unlike[#unlike + 1] = ("%s is %s (%s has %s)"):format(
        quoted,
        check.value(source),
        owner,
        check.value(target)
      )
    elseif not given_as[target] then
      given_as[target], overwritten[target:storageId()] = name, true
    else
      local twin = state[given_as[target]]
      if not (twin:isSetTo(source) or twin:equal(source:to(twin:device(), twin:dtype()))) then
        conflicts[#conflicts + 1] = quoted .. " and " .. check.value(given_as[target])
      end
    end
  end
  for name, target in pairs(partial and {} or targets) do
    if state[name] == nil and not given_as[target] then
      missing[#missing + 1] = check.value(name)
    end
  end
  local problems = {}
  report(problems, "the state lacks %s", missing)
  report(problems, owner .. " has no %s", unknown)
  report(problems, "%s", unlike)
  report(problems, "%s differ, but are one tensor in " .. owner, conflicts)
  if #problems > 0 then check.fail("%s. Nothing was loaded", table.concat(problems, "; ")) end

  local to, from = {}, {}
  for target, name in pairs(given_as) do
    local source = state[name]
    if not source:isSetTo(target) then
      -- A state that renames the model's own tensors must be read before any is written.
      to[#to + 1], from[#from + 1] =
        target, overwritten[source:storageId()] and source:clone() or source
    end
  end
  gpu.copyEach(to, from)
end

return checkpoint
