-- Many of nn's layers are several tensor operations in Lua. In float16 what lies between those may
-- overflow or vanish where the result would not, so a float32 twin does a half layer's work.

local handle = require "gpu.torch.handle"
local nn = require "nn" ---@type any
local torch = require "torch" ---@type any
require "gpu.torch.overrides" -- which the twins run too

local inner, Half = handle.inner, handle.classes.float16

---@param value any
---@return boolean # whether it is a half tensor, or a list that starts with one
local function is_half(value)
  if type(value) == "table" then return is_half(value[1]) end
  return getmetatable(value) == Half
end

---A copy of a layer, or of its arguments, with float32 for float16.
---@param value any
---@param copies table those made so far, by their originals
---@param is_stale? boolean whether its elements will be computed again
---@return any
local function widened(value, copies, is_stale)
  if copies[value] then return copies[value] end
  if type(value) == "table" then
    local copy = {}
    copies[value] = copy
    for key, field in pairs(value) do
      copy[key] = widened(field, copies, is_stale or key == "output" or key == "gradInput")
    end
    return setmetatable(copy, getmetatable(value))
  end
  if not is_half(value) then return value end
  if is_stale then return torch.CudaTensor() end
  copies[value] = handle.wrap(inner[value]:float())
  return copies[value]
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
  for i = 1, math.max(#value, #list) do
    list[i] = narrowed(value[i], list[i])
  end
  return list
end

---@class gpu.torch.HalfStep
---@field [integer] string the methods to run: those whose buffers it needs, and then its own
---@field fields? string[] where it leaves its results; the first is returned
---@field parameters? integer which of the lists that `parameters` returns it changes
---@field applies? fun(layer: table, input: any): boolean whether there is anything in between

---@param class table
---@param step gpu.torch.HalfStep
---@param layer table
---@param input any
---@param other any the gradient of the output, or a criterion's target
---@param scale? number
---@return any
local function run_twin(class, step, layer, input, other, scale)
  local twin = widened(layer, {})
  input, other = widened(input, {}), widened(other, {})
  local returned
  for _, method in ipairs(step) do
    returned = class[method](twin, input, other, scale)
  end
  if returned and step.fields then twin[step.fields[1]] = returned end
  if step.parameters and layer:parameters() then
    narrowed(
      select(step.parameters, twin:parameters()),
      select(step.parameters, layer:parameters())
    )
  end
  for _, field in ipairs(step.fields or {}) do
    layer[field] = narrowed(twin[field], layer[field])
  end
  return step.fields and layer[step.fields[1]]
end

---@param names string of classes, some of which an older nn may lack
---@param steps gpu.torch.HalfStep[]
local function give_twins(names, steps)
  for name in names:gmatch "%S+" do
    local class = nn[name] and torch.getmetatable("nn." .. name)
    for _, step in ipairs(class and steps or {}) do
      local method = step[#step]
      local own = class[method]
      if own and own ~= nn.Module[method] then
        class[method] = function(self, input, ...)
          if is_half(input or self.v) and (not step.applies or step.applies(self, input)) then
            return run_twin(class, step, self, input, ...)
          end
          return own(self, input, ...)
        end
      end
    end
  end
end

local FORWARD = { "updateOutput", fields = { "output" } }
local BACKWARD = { "updateOutput", "updateGradInput", fields = { "gradInput" } }
local ACCUMULATE = { "updateOutput", "updateGradInput", "accGradParameters", parameters = 2 }

give_twins(
  [[Normalize Cosine CosineDistance Euclidean WeightedEuclidean PairwiseDistance Bilinear
    SoftSign TanhShrink MixtureTable LayerNormalization SpatialLPPooling
    SpatialSubtractiveNormalization SpatialDivisiveNormalization SpatialContrastiveNormalization
    CosineEmbeddingCriterion L1HingeEmbeddingCriterion MarginRankingCriterion
    DistanceRatioCriterion MultiLabelSoftMarginCriterion WeightedMSECriterion]],
  { FORWARD, BACKWARD, ACCUMULATE }
)
give_twins("Kmeans", {
  { "updateOutput", fields = { "output", "loss" } },
  { "updateOutput", "accGradParameters", fields = { "clusterSampleCount" }, parameters = 2 },
})
give_twins("DotProduct", { FORWARD })
give_twins("Power Log CDivTable", { BACKWARD })
give_twins("CMul CAdd", { ACCUMULATE })

-- A Sequential has these two of its own, which go straight to its parts.
give_twins("LayerNormalization SpatialLPPooling", {
  { "updateOutput", "backward", fields = { "gradInput" }, parameters = 2 },
  { "updateOutput", "updateGradInput", "accUpdateGradParameters", parameters = 1 },
})

local function averages(layer) return layer.sizeAverage end
give_twins("Sum", { { "updateOutput", fields = { "output" }, applies = averages } })

local function has_many(_, input) return #input > 2 end
give_twins("CAddTable CMulTable", { { "updateOutput", fields = { "output" }, applies = has_many } })
give_twins("CMulTable", { { "updateGradInput", fields = { "gradInput" }, applies = has_many } })

-- The product with the input stays in float16: only the weight is made from `v` by the twin.
local WEIGHT_MAKERS = { WeightNorm = "updateWeight", LinearWeightNorm = "updateWeightMatrix" }
for name, method in pairs(WEIGHT_MAKERS) do
  give_twins(name, {
    { method, fields = { "weight" } },
    { method, "accGradParameters", fields = { "gradWeight" }, parameters = 2 },
  })
end
