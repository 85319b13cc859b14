-- Reads einsum's equation, and checks the operands' sizes against it.
local common = require "gpu.ops.common"
local labels = require "gpu.ops.einsum.labels"

local fail, find = common.fail, labels.find
local unpack = table.unpack or unpack

local MOST_OPERANDS = 64
-- Labels for the dimensions that "..." stands for, the last one last.
local UNNAMED = "12345678"

---@param unnamed integer how many dimensions "..." stands for
local function spell_out(text, unnamed)
  if not text:gsub("%.%.%.", "", 1):find "^[a-zA-Z]*$" then
    fail('"%s" must be letters, with at most one "..."', text)
  end
  return (text:gsub("%.%.%.", UNNAMED:sub(#UNNAMED - unnamed + 1)))
end

--- Notes the size of each label. A size of 1 gives way to any other.
local function note_sizes(sizes, input, tensor, position)
  for d, size in ipairs(tensor:size()) do
    local label = input:sub(d, d)
    local known, repeated = sizes[label] or 1, find(input, label) < d
    if repeated then known = tensor:size(find(input, label)) end
    if size ~= known and (repeated or size ~= 1 and known ~= 1) then
      local format = "dimension %d of operand %d has a size of %d, but elsewhere its label has %d"
      fail(format, d, position, size, known)
    end
    if size ~= 1 or not sizes[label] then sizes[label] = size end
  end
end

--- As in NumPy: the labels that appear once, in alphabetical order.
local function implied_output(all)
  local once = {}
  for label in all:gmatch "%a" do
    if select(2, all:gsub(label, "")) == 1 then once[#once + 1] = label:byte() end
  end
  table.sort(once)
  return "..." .. string.char(unpack(once))
end

---@param equation string
---@param tensors gpu.Tensor[]
---@return string[] inputs a label for each dimension of each operand
---@return string output
---@return table<string, integer> sizes of the labels
return function(equation, tensors)
  if #tensors > MOST_OPERANDS then fail("takes at most %d operands", MOST_OPERANDS) end
  equation = equation:gsub("%s", "")
  local left, output = equation:match "^(.-)%->(.*)$"
  local inputs, sizes, unnamed = {}, {}, 0
  for text in ((left or equation) .. ","):gmatch "([^,]*)," do
    inputs[#inputs + 1] = text
  end
  if #inputs ~= #tensors then
    fail("the equation has %d operands, but %d are given", #inputs, #tensors)
  end
  for i, tensor in ipairs(tensors) do
    local text = inputs[i]
    local extra = math.max(tensor:dim() - #spell_out(text, 0), 0)
    inputs[i] = spell_out(text, extra)
    if #inputs[i] ~= tensor:dim() or tensor:dim() == 0 then
      fail('operand %d is %s, which does not fit "%s"', i, common.shape(tensor), text)
    end
    unnamed = math.max(unnamed, extra)
    note_sizes(sizes, inputs[i], tensor, i)
  end

  local all = table.concat(inputs)
  output = spell_out(output or implied_output(all), unnamed)
  if labels.within(output, all) ~= output then
    fail "each label of the result must belong to an operand, and appear once"
  end
  return inputs, output, sizes
end
