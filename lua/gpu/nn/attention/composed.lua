-- Attention from products and a softmax, for where no fused kernel runs. It takes a few queries at
-- a time, so its memory too is linear in the length.
local gpu = require "gpu"

local composed = {}

local MOST_SCORES, FEWEST_QUERIES = 2 ^ 22, 16
local MOST_CAUSAL_QUERIES = 128 -- smaller parts skip more of what is hidden
local floor, max, min = math.floor, math.max, math.min

---@class gpu.AttentionCall
---@field q gpu.Tensor
---@field k gpu.Tensor
---@field v gpu.Tensor
---@field mask? gpu.Tensor of four dimensions: uint8, or in the dtype of the arithmetic
---@field causal boolean
---@field scale number

--- Some queries of some sequences, and the keys that they may see.
---@class gpu.AttentionPart
---@field sequence integer the first
---@field sequences integer
---@field query integer the first
---@field queries integer
---@field keys integer

---@param x gpu.Tensor
---@return string # the dtype of the arithmetic on x
function composed.dtype(x) return x:dtype() == "float64" and "float64" or "float32" end

local function widened(x) return x:to(composed.dtype(x)):contiguous() end

local function queries_of(x, part)
  return x:narrow(1, part.sequence, part.sequences):narrow(3, part.query, part.queries)
end

local function keys_of(x, part)
  return x:narrow(1, part.sequence, part.sequences):narrow(3, 1, part.keys)
end

--- The part of a tensor that expands to all the scores.
local function scores_of(x, part)
  if x:size(1) > 1 then x = x:narrow(1, part.sequence, part.sequences) end
  if x:size(3) > 1 then x = x:narrow(3, part.query, part.queries) end
  return x:size(4) > 1 and x:narrow(4, 1, part.keys) or x
end

--- Makes the heads that share a key head into more rows of one head.
local function grouped(x, call) return x:view(x:size(1), call.k:size(2), -1, x:size(4)) end

local function ungrouped(x, call) return x:view(x:size(1), call.q:size(2), -1, x:size(4)) end

--- Turns products into weights, in place.
local function normalize(scores, call, part, hidden, triangle)
  if hidden then
    scores:maskedFill(scores_of(hidden, part):expandAs(scores), -math.huge)
  elseif call.mask then
    scores:add(scores_of(call.mask, part):expandAs(scores))
  end
  if triangle then
    local corner = scores:narrow(4, part.keys - part.queries + 1, part.queries)
    corner:maskedFill(triangle:sub(1, part.queries, 1, part.queries):expandAs(corner), -math.huge)
  end
  local is_blind = call.mask and scores:max(4):eq(-math.huge)
  scores:softmax(scores, 4)
  if is_blind then scores:maskedFill(is_blind:expandAs(scores), 0) end
end

--- Visits the queries that the causal mask leaves a key. The tensors are `grouped`.
---@param call gpu.AttentionCall
---@param k gpu.Tensor in the dtype of the arithmetic
---@param spares 0|1 whether `visit` needs room for as many numbers as the weights
---@param visit fun(part: gpu.AttentionPart, q: gpu.Tensor, weights: gpu.Tensor, spare: gpu.Tensor)
local function each_part(call, k, spares, visit)
  local batch, heads, length, keys = call.q:size(1), call.q:size(2), call.q:size(3), k:size(3)
  if call.q:nElement() == 0 or call.v:nElement() == 0 then return end
  local rows = min(length, max(FEWEST_QUERIES, floor(MOST_SCORES / (heads * keys))))
  if call.causal then rows = min(rows, MOST_CAUSAL_QUERIES) end
  local at_once = min(batch, max(1, floor(MOST_SCORES / (heads * keys * rows))))
  local room = k.new(1 + spares, at_once * heads * rows * keys)
  local hidden = call.mask and call.mask:dtype() == "uint8" and call.mask:eq(0)
  local triangle = call.causal
    and rows > 1
    and gpu.ones(rows, rows, { dtype = "uint8", device = k:device() }):triu(1)

  for sequence = 1, batch, at_once do
    for query = call.causal and max(1, length - keys + 1) or 1, length, rows do
      local part = {
        sequence = sequence,
        sequences = min(at_once, batch - sequence + 1),
        query = query,
        queries = min(rows, length - query + 1),
        keys = keys,
      }
      if call.causal then part.keys = query + part.queries - 1 + keys - length end
      local q = grouped(widened(queries_of(call.q, part)), call)
      local tiles = room:narrow(2, 1, part.sequences * heads * part.queries * part.keys)
      local weights = tiles[1]:view(q:size(1), q:size(2), q:size(3), part.keys)
      gpu.matmul(q, keys_of(k, part):transpose(3, 4), { out = weights, alpha = call.scale })
      normalize(ungrouped(weights, call), call, part, hidden, triangle)
      visit(part, q, weights, tiles[-1]:viewAs(weights))
    end
  end
end

---@param call gpu.AttentionCall
---@param out gpu.Tensor
function composed.forward(call, out)
  local k, v = call.k:to(composed.dtype(out)), call.v:to(composed.dtype(out))
  -- For one query, copying a cache would cost more than reading it where it lies.
  if out:size(3) > 1 then
    k, v = k:contiguous(), v:contiguous()
  end
  out:zero()
  each_part(
    call,
    k,
    0,
    function(part, _, weights)
      queries_of(out, part):copy(ungrouped(weights * keys_of(v, part), call))
    end
  )
end

--- Adds the scores' gradient to that of a mask that expands to them.
local function add_summed(target, gradient)
  for _, d in ipairs { 3, 4, 2, 1 } do -- the long ones first, for the smallest temporaries
    if target:size(d) < gradient:size(d) then gradient = gradient:sum(d) end
  end
  target:add(gradient)
end

---@param call gpu.AttentionCall
---@param d_out gpu.Tensor
---@param with_mask boolean whether the mask's gradient is wanted too
---@return gpu.Tensor d_q, gpu.Tensor d_k, gpu.Tensor d_v, gpu.Tensor? d_mask
function composed.backward(call, d_out, with_mask)
  local k, v = widened(call.k), widened(call.v)
  local d_q, d_k, d_v = k.new(call.q:size()):zero(), k.new(k:size()):zero(), k.new(v:size()):zero()
  local d_mask = with_mask and k.new(call.mask:size()):zero() or nil
  each_part(call, k, 1, function(part, q, weights, d_scores)
    local g = grouped(widened(queries_of(d_out, part)), call)
    gpu.matmul(weights:transpose(3, 4), g, { out = keys_of(d_v, part), beta = 1 })
    gpu.matmul(g, keys_of(v, part):transpose(3, 4), { out = d_scores }):cmul(weights)
    d_scores:addcmul(-1, weights, d_scores:sum(4):expandAs(weights))
    if d_mask then add_summed(scores_of(d_mask, part), ungrouped(d_scores, call)) end
    local rows = gpu.matmul(d_scores, keys_of(k, part), { alpha = call.scale })
    queries_of(d_q, part):copy(ungrouped(rows, call))
    gpu.matmul(
      d_scores:transpose(3, 4),
      q,
      { out = keys_of(d_k, part), alpha = call.scale, beta = 1 }
    )
  end)
  return d_q, d_k, d_v, d_mask
end

return composed
