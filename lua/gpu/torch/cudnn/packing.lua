-- cudnn.torch's packed sequences. They are sorted from the longest, and packed step by step: the
-- rows of all that reach step 1, then of all that reach step 2. A list has each step's count.

local gpu = require "gpu"
local torch = require "torch" ---@type any

local packing = {}

---Turns lengths into batch sizes, and the reverse.
---@param counts integer[]
---@return integer[] # at i, how many of them are i or more
local function conjugate(counts)
  local result = {}
  for i, count in ipairs(counts) do
    if count < 1 or count > (counts[i - 1] or count) then
      error("the lengths of packed sequences must be 1 or more, and in falling order", 0)
    end
    for j = 1, count do
      result[j] = i
    end
  end
  return result
end

---@param batch_sizes integer[]
---@return integer[] # the row of each packed one, among length × batch rows
local function places_of(batch_sizes)
  local places = {}
  for step, count in ipairs(batch_sizes) do
    for sequence = 1, count do
      places[#places + 1] = (step - 1) * batch_sizes[1] + sequence
    end
  end
  return places
end

---@param packed gpu.Tensor rows × size
---@param batch_sizes integer[]
---@return gpu.Tensor padded length × batch × size
---@return gpu.Tensor present length × batch × 1
---@return gpu.Tensor places
function packing.spread(packed, batch_sizes)
  local length, batch, device = #batch_sizes, #conjugate(batch_sizes), packed:device()
  local places = gpu.tensor(places_of(batch_sizes), { dtype = "int64", device = device })
  local padded = packed.new(length * batch, packed:size(2)):zero():indexCopy(1, places, packed)
  local present =
    gpu.zeros(length * batch, { dtype = "uint8", device = device }):indexFill(1, places, 1)
  return padded:view(length, batch, -1), present:view(length, batch, 1), places
end

---@param input any a Torch7 tensor of length × batch × ...
---@param lengths integer[]
---@param batch_first? boolean
---@return table
function packing.pack(_, input, lengths, batch_first)
  if batch_first then input = input:transpose(1, 2) end
  if #lengths ~= input:size(2) then
    error(("there are %d sequences and %d lengths"):format(input:size(2), #lengths), 2)
  end
  local batch_sizes, steps = conjugate(lengths), {}
  for step, count in ipairs(batch_sizes) do
    steps[step] = input[step]:narrow(1, 1, count)
  end
  return { torch.cat(steps, 1), batch_sizes }
end

---@param sequences table
---@param batch_first? boolean
---@return any padded, integer[] lengths
function packing.pad(_, sequences, batch_first)
  local packed, batch_sizes = sequences[1], sequences[2]
  local sizes = packed:size():totable()
  sizes[1] = #batch_sizes * batch_sizes[1]
  local rows = packed.new(torch.LongStorage(sizes)):zero()
  rows:indexCopy(1, torch.LongTensor(places_of(batch_sizes)), packed)
  local padded = rows:view(#batch_sizes, batch_sizes[1], (table.unpack or unpack)(sizes, 2))
  return batch_first and padded:transpose(1, 2) or padded, conjugate(batch_sizes)
end

return packing
