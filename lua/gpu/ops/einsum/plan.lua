-- Turns an equation and its operands' sizes into steps: views, sums and batched products.
local cheapest = require "gpu.ops.einsum.order"
local common = require "gpu.ops.common"
local gpu = require("gpu.native").functions
local labels = require "gpu.ops.einsum.labels"
local parse = require "gpu.ops.einsum.equation"

local find, within, without = labels.find, labels.within, labels.without
local unpack = table.unpack or unpack

--- Operand `slot` becomes `run(operand, argument)`, or `run(operand, operand in slot other)`.
---@alias gpu.EinsumStep { slot: integer, run: function, argument: any, other: integer? }

--- What an operand will be once the steps so far have run. Its elements are in the order of its
--- labels, none of which has a size of 1; its shape may join labels, or have further sizes of 1.
---@alias gpu.EinsumTerm { slot: integer, labels: string, shape: number[] }

local function regroup(tensor, shape)
  local fits, view = pcall(tensor.view, tensor, shape)
  return fits and view or tensor:reshape(shape)
end

local function permute(tensor, order) return tensor:permute(unpack(order)) end

---@param places integer[] for each dimension, the one that it runs along in the view
local function diagonal(tensor, places)
  local sizes, strides = {}, {}
  for d, place in ipairs(places) do
    sizes[place], strides[place] = tensor:size(d), (strides[place] or 0) + tensor:stride(d)
  end
  return common.strided(tensor, 0, sizes, strides)
end

---@class gpu.EinsumPlan
---@field steps gpu.EinsumStep[] they leave the result in slot 1
---@field sizes table<string, integer>
---@field is_total boolean the result has no labels, and is the sum of that slot
---@field is_view boolean the slot may still be a view of the first operand
local Plan = {}
Plan.__index = Plan

function Plan:add(term, run, argument, other)
  self.steps[#self.steps + 1] = { slot = term.slot, run = run, argument = argument, other = other }
end

--- Gives the term a dimension for each group of labels, or for each label of a string.
---@param groups string[]|string
function Plan:reshape(term, groups)
  local shape = { 1 }
  for d = 1, #groups do
    local group = type(groups) == "string" and groups:sub(d, d) or groups[d]
    shape[d] = labels.count(group, self.sizes)
  end
  local same = #shape == #term.shape
  for d, size in ipairs(shape) do
    same = same and size == term.shape[d]
  end
  if not same then self:add(term, regroup, { unpack(shape) }) end
  term.shape = shape
end

--- Sums over the labels that `needed` lacks.
function Plan:sum(term, needed)
  local summed = {}
  for label in without(term.labels, needed):gmatch "." do
    summed[#summed + 1] = find(term.labels, label)
  end
  if #summed == 0 then return end
  self:reshape(term, term.labels)
  self:add(term, gpu.sum, summed)
  for _, d in ipairs(summed) do
    term.shape[d] = 1
  end
  term.labels, self.is_view = within(term.labels, needed), false
end

--- Puts the term's labels in the order of the groups, and gives it a dimension for each group.
---@param groups string[]
function Plan:arrange(term, groups)
  local wanted, order = table.concat(groups), {}
  if wanted ~= term.labels then
    for d = 1, #wanted do
      order[d] = find(term.labels, wanted:sub(d, d))
    end
    self:reshape(term, term.labels)
    self:add(term, permute, order)
    local shape = {}
    for d, from in ipairs(order) do
      shape[d] = term.shape[from]
    end
    term.labels, term.shape = wanted, shape
  end
  self:reshape(term, groups)
end

--- Gives the term a dimension for each of `all`, with a size of 1 for those that it lacks.
function Plan:align(term, all)
  local groups = { "" }
  for d = 1, #all do
    groups[d] = within(all:sub(d, d), term.labels)
  end
  self:arrange(term, groups)
end

--- An operand with each label once. One that it has with a size of 1 expands, as if it lacked it.
---@return gpu.EinsumTerm
function Plan:term(slot, input, tensor)
  local term, distinct = { slot = slot, labels = "", shape = {} }, within(input, input)
  for d = 1, #distinct do
    local label = distinct:sub(d, d)
    term.shape[d] = tensor:size(find(input, label))
    if term.shape[d] ~= 1 then term.labels = term.labels .. label end
  end
  if distinct ~= input then
    local places = {}
    for d = 1, #input do
      places[d] = find(distinct, input:sub(d, d))
    end
    self:add(term, diagonal, places)
  end
  return term
end

local function swapped_product(a, b) return gpu.matmul(b, a) end

--- Multiplies `b` into `a`. The last step's `kept` is in the result's order.
function Plan:contract(a, b, kept)
  local shared = within(a.labels, b.labels)
  local batch, inner = within(shared, kept), without(shared, kept)
  self.is_view = false
  if inner == "" then
    self:align(a, kept)
    self:align(b, kept)
    self:add(a, gpu.mul, nil, b.slot)
    for d = 1, #kept do
      a.shape[d] = self.sizes[kept:sub(d, d)]
    end
    a.labels = kept
    return
  end
  local left, right = a, b
  local rows, columns = without(a.labels, shared), without(b.labels, shared)
  if batch .. rows .. columns ~= kept and batch .. columns .. rows == kept then
    left, right, rows, columns = b, a, columns, rows
  end
  local first = batch == "" and 2 or 1
  self:arrange(left, { select(first, batch, rows, inner) })
  self:arrange(right, { select(first, batch, inner, columns) })
  self:add(a, left == a and gpu.matmul or swapped_product, nil, b.slot)
  local shape = { unpack(left.shape) }
  shape[#shape] = right.shape[#shape]
  a.labels, a.shape = batch .. rows .. columns, shape
end

---@param equation string
---@param tensors gpu.Tensor[]
---@return gpu.EinsumPlan
return function(equation, tensors)
  local inputs, output, sizes = parse(equation, tensors)
  local plan = setmetatable({ steps = {}, sizes = sizes, is_view = true }, Plan)
  local terms, sets = {}, {}
  for i, input in ipairs(inputs) do
    terms[i] = plan:term(i, input, tensors[i])
    sets[i] = terms[i].labels
  end
  plan.is_total = output == ""
  if plan.is_total and #terms == 1 then return plan end
  for i, term in ipairs(terms) do
    sets[i] = ""
    plan:sum(term, output .. table.concat(sets))
    sets[i] = term.labels
  end

  local step = cheapest(sets, output, sizes)
  while step do
    local kept = step.next and step.kept or within(output, step.kept)
    plan:contract(terms[step.first], table.remove(terms, step.second), kept)
    step = step.next
  end
  if not plan.is_total then plan:align(terms[1], output) end
  return plan
end
