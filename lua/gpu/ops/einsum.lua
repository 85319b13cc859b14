-- gpu.einsum: each step contracts two operands with one batched product.
local common = require "gpu.ops.common"
local gpu = require("gpu.native").functions

local fail, shape = common.fail, common.shape
local unpack = table.unpack or unpack

local MOST_OPERANDS = 64
-- Labels for the dimensions that "..." stands for, the last one last.
local UNNAMED = "12345678"

--- A tensor with a label for each dimension. With no labels it is a vector of one element.
---@alias gpu.Term { tensor: gpu.Tensor, labels: string }

local function has(labels, label) return (labels:find(label, 1, true)) end

--- Those of `labels` that pass the test, once each.
local function those(labels, test)
  local kept = ""
  for label in labels:gmatch "." do
    if not has(kept, label) and test(label) then kept = kept .. label end
  end
  return kept
end

---@param unnamed integer how many dimensions "..." stands for
local function spell_out(text, unnamed)
  if not text:gsub("%.%.%.", "", 1):find "^[a-zA-Z]*$" then
    fail('"%s" must be letters, with at most one "..."', text)
  end
  return (text:gsub("%.%.%.", UNNAMED:sub(#UNNAMED - unnamed + 1)))
end

--- Notes the size of each label. A size of 1 gives way to any other.
local function note_sizes(sizes, labels, tensor, position)
  for d, size in ipairs(tensor:size()) do
    local label = labels:sub(d, d)
    local known, repeated = sizes[label] or 1, has(labels, label) < d
    if repeated then known = tensor:size(has(labels, label)) end
    if size ~= known and (repeated or size ~= 1 and known ~= 1) then
      fail(
        "dimension %d of operand %d has a size of %d, but elsewhere its label has %d",
        d,
        position,
        size,
        known
      )
    end
    if size ~= 1 or not sizes[label] then sizes[label] = size end
  end
end

--- A view with each label once, and at its full size. A repeated label walks the diagonal.
---@return gpu.Term
local function term_of(tensor, labels, sizes)
  local distinct, own_sizes, strides = those(labels, function() return true end), {}, {}
  for d = 1, #labels do
    local at = has(distinct, labels:sub(d, d))
    own_sizes[at] = sizes[labels:sub(d, d)]
    strides[at] = (strides[at] or 0) + (tensor:size(d) == 1 and 0 or tensor:stride(d))
  end
  return { tensor = common.strided(tensor, 0, own_sizes, strides), labels = distinct }
end

---@return gpu.Term[] terms, string output, table<string, integer> sizes
local function parse(equation, tensors)
  if type(equation) ~= "string" then
    fail 'the first argument must be an equation, such as "ij,jk->ik"'
  end
  if #tensors > MOST_OPERANDS then fail("takes at most %d operands", MOST_OPERANDS) end
  equation = equation:gsub("%s", "")
  local inputs, output = equation:match "^(.-)%->(.*)$"
  local spelt, sizes, unnamed = {}, {}, 0
  for text in ((inputs or equation) .. ","):gmatch "([^,]*)," do
    spelt[#spelt + 1] = text
  end
  if #spelt ~= #tensors then
    fail("the equation has %d operands, but %d are given", #spelt, #tensors)
  end
  for i, tensor in ipairs(tensors) do
    local text = spelt[i]
    local extra = math.max(tensor:dim() - #spell_out(text, 0), 0)
    spelt[i] = spell_out(text, extra)
    if #spelt[i] ~= tensor:dim() or tensor:dim() == 0 then
      fail('operand %d is %s, which does not fit "%s"', i, shape(tensor), text)
    end
    unnamed = math.max(unnamed, extra)
    note_sizes(sizes, spelt[i], tensor, i)
  end

  local all, terms = table.concat(spelt), {}
  if not output then -- as in NumPy: the labels that appear once, in alphabetical order
    local once = {
      those(
        all,
        function(label) return label:find "%a" and select(2, all:gsub(label, "")) == 1 end
      ):byte(1, -1),
    }
    table.sort(once)
    output = "..." .. string.char(unpack(once))
  end
  output = spell_out(output, unnamed)
  if those(output, function(label) return sizes[label] end) ~= output then
    fail "each label of the result must belong to an operand, and appear once"
  end
  for i, tensor in ipairs(tensors) do
    terms[i] = term_of(tensor, spelt[i], sizes)
  end
  return terms, output, sizes
end

local function sizes_of(labels, sizes)
  local list, count = { 1 }, 1.0
  for d = 1, #labels do
    list[d] = sizes[labels:sub(d, d)]
    count = count * list[d]
  end
  return list, count
end

--- The term's tensor with its dimensions in the order of `labels`, and summed over all others.
local function arranged(term, labels, sizes)
  local tensor, order, summed = term.tensor, {}, {}
  if term.labels == "" then return tensor end
  for d = 1, #term.labels do
    local at = has(labels, term.labels:sub(d, d))
    if not at then summed[#summed + 1] = d end
    order[at or #labels + #summed] = d
  end
  if #summed > 0 then tensor = tensor:sum(summed) end
  return tensor:permute(unpack(order)):view((sizes_of(labels, sizes)))
end

--- As a batch of matrices, whose three dimensions each join a group of labels.
local function as_matrices(term, sizes, ...)
  local tensor, joined = arranged(term, table.concat { ... }, sizes), { ... }
  for i, labels in ipairs(joined) do
    joined[i] = select(2, sizes_of(labels, sizes))
  end
  local fits, view = pcall(tensor.view, tensor, joined)
  return fits and view or tensor:reshape(joined)
end

---@param needed string the labels of the result and of all other terms
---@return gpu.Term
local function contract(a, b, needed, sizes)
  local function group(term, other, shared, kept)
    return those(
      term.labels,
      function(label)
        return (has(other.labels, label) ~= nil) == shared and (has(needed, label) ~= nil) == kept
      end
    )
  end
  local batch, inner = group(a, b, true, true), group(a, b, true, false)
  local rows, columns = group(a, b, false, true), group(b, a, false, true)
  local left, right =
    as_matrices(a, sizes, batch, rows, inner), as_matrices(b, sizes, batch, inner, columns)
  local labels, product =
    batch .. rows .. columns, (inner == "" and gpu.mul or gpu.matmul)(left, right)
  return { tensor = product:view((sizes_of(labels, sizes))), labels = labels }
end

--- The pair whose contraction is the least work, and the labels that it has to keep.
local function cheapest_pair(terms, output, sizes)
  local least, first, second = math.huge, 1, 2
  for i = 1, #terms do
    for j = i + 1, #terms do
      local _, work =
        sizes_of(those(terms[i].labels .. terms[j].labels, function() return true end), sizes)
      if work < least then
        least, first, second = work, i, j
      end
    end
  end
  for i, term in ipairs(terms) do
    if i ~= first and i ~= second then output = output .. term.labels end
  end
  return first, second, output
end

local function einsum(equation, ...)
  local tensors = { ... }
  for i = 1, select("#", ...) do
    if not gpu.isTensor(tensors[i]) then
      fail("operand %d must be a tensor, not %s", i, type(tensors[i]))
    end
  end
  local terms, output, sizes = parse(equation, tensors)
  for _, term in ipairs(output == "" and terms or {}) do
    -- A total is not held to the range of 16 bits.
    if term.tensor:dtype():find "16$" then term.tensor = term.tensor:float() end
  end
  while #terms > 1 do
    local first, second, needed = cheapest_pair(terms, output, sizes)
    local other = table.remove(terms, second)
    terms[first] = contract(terms[first], other, needed, sizes)
  end
  if output == "" then return terms[1].tensor:sum() end
  local result = arranged(terms[1], output, sizes)
  return result:storageId() == tensors[1]:storageId() and result:clone() or result:contiguous()
end

return { einsum = einsum }
