-- Some of nn's layers square their input, or add an epsilon, in Lua. In float16 the squares
-- overflow and the epsilon vanishes, so such a half layer has a float32 twin do its work.

local nn = require "nn" ---@type any
local torch = require "torch" ---@type any

local CLASSES = "Normalize Cosine CosineDistance Euclidean WeightedEuclidean PairwiseDistance "
  .. "CosineEmbeddingCriterion L1HingeEmbeddingCriterion"

-- Each method, and the fields that it leaves its results in. It needs the buffers of those before.
local STEPS = {
  { "updateOutput", "output" },
  { "updateGradInput", "gradInput" },
  { "accGradParameters", "gradWeight", "gradDiagCov" },
}

---@param value any
---@return boolean # whether it is a half tensor, or a list that starts with one
local function is_half(value)
  return torch.type(torch.type(value) == "table" and value[1] or value) == "torch.CudaHalfTensor"
end

---@param value any
---@return any
local function widened(value)
  if torch.type(value) ~= "table" then return is_half(value) and value:cuda() or value end
  local list = {}
  for i, item in ipairs(value) do
    list[i] = widened(item)
  end
  return list
end

---@param value any a tensor, a list of them, or a number
---@param into any what the layer holds in its place, which is reused
---@return any
local function narrowed(value, into)
  if torch.isTensor(value) then
    into = torch.isTensor(into) and into or torch.CudaHalfTensor()
    return into:resize(value:size()):copy(value)
  end
  if type(value) ~= "table" then return value end
  local list = type(into) == "table" and into or {}
  for i, item in ipairs(value) do
    list[i] = narrowed(item, list[i])
  end
  return list
end

---@param layer table
---@param last integer the step whose results the layer takes
---@param input any
---@param other any the gradient of the output, or a criterion's target
---@param scale? number
---@return any
local function run_twin(layer, last, input, other, scale)
  local twin = torch.factory(torch.typename(layer))()
  for key, value in pairs(layer) do
    twin[key] = widened(value)
  end
  input, other = widened(input), widened(other)
  for step = 1, last do
    twin[STEPS[step][1]](twin, input, other, scale)
  end
  for i = 2, #STEPS[last] do
    local field = STEPS[last][i]
    layer[field] = narrowed(twin[field], layer[field])
  end
  return layer[STEPS[last][2]]
end

for name in CLASSES:gmatch "%S+" do
  for step, names in ipairs(nn[name] and STEPS or {}) do
    local own = nn[name][names[1]]
    if own and own ~= nn.Module[names[1]] then
      nn[name][names[1]] = function(self, input, ...)
        if is_half(input) then return run_twin(self, step, input, ...) end
        return own(self, input, ...)
      end
    end
  end
end
