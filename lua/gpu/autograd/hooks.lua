-- What src/binding/tape.c calls around a native operation on tracked tensors.
local functions = require "gpu.autograd.functions"
local native = require "gpu.native"
local rules = require "gpu.autograd.rules"
local tape = require "gpu.autograd.tape"

local internal = native.internal
local add_gradient, save, take_gradient =
  internal.addGradient, internal.saveValue, internal.takeGradient

local hooks = { known = {} }

for _, names in pairs(functions) do
  for name in names:gmatch "[%w_]+" do
    hooks.known[name] = true
  end
end

--- For each rule, and each set of operands that need a gradient, the letters of what to save.
local wanted = {}
for name, rule in pairs(rules) do
  hooks.known[name], wanted[name] = true, {}
  for set = 0, 7 do
    local letters = {}
    for operand = 1, 3 do
      local needed = math.floor(set / 2 ^ (operand - 1)) % 2 == 1 and rule[2 * operand - 1]
      for letter in (needed or ""):gmatch "." do
        letters[letter] = true
      end
    end
    wanted[name][set] = letters
  end
end

local function keep(operand, value, sizes)
  if type(operand) ~= "userdata" then return operand end
  if value then return save(operand) end
  return sizes and operand:size() or nil
end

--- An elementwise operand as the operation saw it: in the result's shape, and floating.
local function aligned(operand, g, is_mask)
  if type(operand) ~= "userdata" then return operand end
  if not is_mask and operand:dtype() ~= g:dtype() and not operand:dtype():find "float" then
    operand = operand:to(g:elementSize() == 2 and "float32" or g:dtype())
  end
  return operand:isSameSizeAs(g) and operand or internal.conform(operand, g)
end

local function undo(entry)
  local g = take_gradient(entry.result)
  if not g then return end
  local rule, a, b, c = entry.rule, entry.a, entry.b, entry.c
  if rule.elementwise then
    a, b, c = aligned(a, g, rule.mask == 1), aligned(b, g, rule.mask == 2), aligned(c, g)
  end
  for operand = 1, 3 do
    local region, formula = entry[operand], rule[2 * operand]
    assert(not region or formula ~= nil, "gpu.grad: an operand has no rule")
    local gradient = region
      and formula
      and formula(g, a, b, c, entry.y, entry[4], entry[5], entry[6], entry[7], entry[8], entry[9])
    if gradient then add_gradient(region, gradient) end
  end
end

local function undo_join(entry)
  local g, start = take_gradient(entry.result), 1
  for i, length in ipairs(g and entry.lengths or {}) do
    if entry[i] then add_gradient(entry[i], g:narrow(entry.dimension, start, length)) end
    start = start + length
  end
end

local function before_join(mark, list, dimension, stacks)
  local entry = { undo = undo_join, mark = mark, dimension = dimension, lengths = {} }
  for i, tensor in ipairs(list) do
    entry[i] = internal.addOperand(tensor)
    local lacks = stacks == 1 or dimension > tensor:dim()
    entry.lengths[i] = tensor:nElement() == 0 and 0 or lacks and 1 or tensor:size(dimension)
  end
  return entry
end

function hooks.before(name, mark, region_a, region_b, region_c, a, b, c, p, q, r, s, t, u)
  if name == "cat" then return before_join(mark, a, p, q) end
  local wants = wanted[name][(region_a and 1 or 0) + (region_b and 2 or 0) + (region_c and 4 or 0)]
  -- stylua: ignore
  return {
    region_a, region_b, region_c, p, q, r, s, t, u,
    undo = undo, mark = mark, rule = rules[name], wants = wants, result = false, y = false,
    a = keep(a, wants.a, wants.A), b = keep(b, wants.b, wants.B), c = keep(c, wants.c, wants.C),
  }
end

function hooks.after(entry, region, result, indices)
  if not region then return end
  local wants = entry.wants
  entry.result = region
  if wants and wants.y then entry.y = save(result) end
  if wants and wants.i then entry.b = save(indices) end
  tape.append(entry)
end

return hooks
