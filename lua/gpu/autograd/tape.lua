-- The list of operations that gpu.grad records, and the pass back along it. Gradients and saved
-- values are kept by src/core/autograd/, and are known here by the numbers of their "regions".
local internal = require("gpu.native").internal

local add_gradient, add_operand = internal.addGradient, internal.addOperand
local save, take_gradient = internal.saveValue, internal.takeGradient
local suspended, tape_state = internal.suspended, internal.tapeState
local tracks = internal.tracks
local unpack = table.unpack or unpack

local tape = {
  tracks = tracks,
  autocastDtype = internal.autocastDtype,
  suspended = suspended,
}

---@class gpu.TapeEntry
---@field undo fun(entry: gpu.TapeEntry) passes the gradient of the result on to the operands
---@field mark integer how many tensors the tape held before this entry saved any

---@type gpu.TapeEntry[]
local entries, count = {}, 0

---@param entry gpu.TapeEntry
function tape.append(entry)
  count = count + 1
  entries[count] = entry
end

function tape.clear()
  entries, count = {}, 0
end

---@return integer
function tape.length() return count end

--- Runs the rules, last entry first. What each has saved or made is released before the next.
function tape.unwind()
  local release = internal.releaseHeld
  for position = count, 1, -1 do
    local entry = entries[position]
    entry.undo(entry)
    release(entry.mark)
  end
end

local CAST = { float32 = true, float16 = true, bfloat16 = true }

--- An operand of a product, in the dtype that autocast asks for.
---@param tensor any a tensor or nil
---@return any
function tape.cast(tensor)
  local dtype = tensor and internal.autocastDtype()
  return dtype and CAST[tensor:dtype()] and tensor:to(dtype) or tensor
end

--- Lets a rule write an operand's gradient where it belongs, as when q, k and v are parts of one
--- tensor. The rule must then write every element, and return nil for that operand.
---@param need integer|false from the rule's `needs`
---@return gpu.Tensor? # with the operand's sizes and strides; nil if there is no such place
function tape.claim(need) return need and internal.claimGradient(need) or nil end

local function add_each(regions, ...)
  for i = 1, #regions do
    local gradient = regions[i] and select(i, ...)
    if gradient then add_gradient(regions[i], gradient) end
  end
end

local function undo_operation(entry)
  local arguments, results, any = entry.arguments, entry.results, false
  for i = 1, #results do
    arguments[i] = results[i] and take_gradient(results[i]) or nil
    any = any or arguments[i] ~= nil
  end
  if any then add_each(entry.operands, entry.backward(unpack(arguments, 1, entry.count))) end
end

--- The region of each argument, or false for a constant; nil if all are constants.
---@return (integer|false)[]?
function tape.operands(...)
  local regions, any = { ... }, false
  for i = 1, select("#", ...) do
    any = any or tracks(regions[i]) -- an empty tensor has no region, but passes its state on
    regions[i] = add_operand(regions[i])
  end
  return any and regions or nil
end

--- Records a call that has been made, and returns its results.
---@param operands (integer|false)[]
---@param backward function gets the results' gradients, which operands need one, and what is saved
---@param result_count integer
---@param ... any the results, then the values to save
function tape.record(operands, backward, result_count, ...)
  local mark, given = internal.countHeld(), select("#", ...)
  local values, results, arguments = { ... }, {}, {}
  arguments[result_count + 1] = operands
  for i = result_count + 1, given do
    arguments[i + 1] = save(values[i])
  end
  for i = 1, result_count do
    values[i], results[i] = internal.addResult(values[i])
  end
  tape.append {
    undo = undo_operation,
    mark = mark,
    operands = operands,
    results = results,
    backward = backward,
    arguments = arguments,
    count = given + 1,
  }
  return unpack(values, 1, result_count)
end

local function first(result_count, ...)
  if result_count == 1 then return (...) end
  return unpack({ ... }, 1, result_count)
end

--- Makes a differentiable function of two halves, which work on plain tensors.
---
--- `forward(...)` returns new tensors as its results, and then the values that `backward` needs.
--- `backward(g..., needs, saved...)` returns a gradient for each argument where `needs[i]` is set:
--- a tensor, which is summed if the argument expands to it, or a function that adds to the tensor
--- that it is given. `g` has any strides and may be shared, so it must not be written to; it is nil
--- for an unused one of several results. Every tensor made in `backward` is released after it.
---@param forward function
---@param backward function
---@param result_count? integer 1
---@return function
function tape.operation(forward, backward, result_count)
  result_count = result_count or 1
  return function(...)
    if not tape_state() then return first(result_count, forward(...)) end
    local operands = tape.operands(...)
    if not operands then return first(result_count, suspended(forward, ...)) end
    return tape.record(operands, backward, result_count, suspended(forward, ...))
  end
end

return tape
