-- The forward and backward passes of attention and of rotary, on plain tensors.
local composed = require "gpu.nn.attention.composed"
local gpu = require "gpu"
local internal = require("gpu.native").internal
local tape = require "gpu.autograd.tape"

local passes = {}

--- A new tensor with rows of `size`, and its heads side by side in memory if those of x are.
---@param x gpu.Tensor
---@param size integer
---@return gpu.Tensor
local function laid_out_as(x, size)
  if x:stride(2) >= x:stride(3) then return x.new(x:size(1), x:size(2), x:size(3), size) end
  return x.new(x:size(1), x:size(3), x:size(2), size):transpose(2, 3)
end

--- Gives a mask four dimensions and the dtype that is read, without copying what it only repeats.
---@param mask? gpu.Tensor
---@param q gpu.Tensor
---@return gpu.Tensor?
local function prepared(mask, q)
  if not mask then return nil end
  local sizes = mask:size()
  if mask:dtype() ~= "uint8" then
    for d, size in ipairs(sizes) do
      if size > 1 and mask:stride(d) == 0 then mask = mask:narrow(d, 1, 1) end
    end
    mask = mask:to(composed.dtype(q))
  end
  while #sizes < 4 do
    table.insert(sizes, 1, 1)
  end
  return mask:expand(sizes)
end

--- A mask that also hides the keys beyond a length, and those that `causal` hides up to there.
---@param mask? gpu.Tensor
---@param length gpu.Tensor one int64
---@return gpu.Tensor
function passes.shortened(q, k, mask, causal, length)
  local queries, keys = causal and q:size(3) or 1, k:size(3)
  local options = { dtype = "int64", device = length:device() }
  local last = gpu.range(1 - queries, 0, options):add(gpu.clamp(length, 0, keys):view(1))
  local seen = gpu.range(1, keys, options):view(1, 1, 1, keys):le(last:view(1, 1, queries, 1))
  if not mask then return seen end
  while mask:dim() < 4 do
    mask = mask:unsqueeze(1)
  end
  return gpu.where(seen, mask, mask:dtype() == "uint8" and 0 or -math.huge)
end

--- With a `length` there is no backward pass.
---@return gpu.Tensor out, ... then what `attention_backward` takes after `needs`
function passes.attention(q, k, v, mask, causal, scale, length)
  mask = prepared(mask, q)
  local out = laid_out_as(q, v:size(4))
  local statistics =
    gpu.empty(q:size(1), q:size(2), q:size(3), 2, { dtype = "float32", device = q:device() })
  if internal.attention(q, k, v, out, statistics, mask, causal, scale, length) then
    return out, q, k, v, mask, causal, scale, out, statistics
  end
  if length then
    mask, causal = passes.shortened(q, k, mask, causal, length), false
  end
  composed.forward({ q = q, k = k, v = v, mask = mask, causal = causal, scale = scale }, out)
  return out, q, k, v, mask, causal, scale
end

--- Whether a kernel can write its rows.
---@param x gpu.Tensor
local function is_aligned(x)
  local step = 16 / x:elementSize()
  for d = 1, 3 do
    if x:size(d) > 1 and x:stride(d) % step ~= 0 then return false end
  end
  return x:stride(4) == 1 and (x:storageOffset() - 1) % step == 0
end

---@return gpu.Tensor? d_q, gpu.Tensor? d_k, gpu.Tensor? d_v, gpu.Tensor? d_mask
function passes.attention_backward(g, needs, q, k, v, mask, causal, scale, out, statistics)
  local call = { q = q, k = k, v = v, mask = mask, causal = causal, scale = scale }
  if not statistics or needs[4] then return composed.backward(call, g, needs[4]) end
  local claimed, d = {}, {}
  for i, x in ipairs { q, k, v } do
    claimed[i] = tape.claim(needs[i])
    d[i] = claimed[i] and is_aligned(claimed[i]) and claimed[i] or laid_out_as(x, x:size(4))
  end
  if
    not internal.attention(q, k, v, out, statistics, mask, causal, scale, nil, g, d[1], d[2], d[3])
  then
    d = { composed.backward(call, g, false) }
  end
  for i, target in pairs(claimed) do
    if d[i] ~= target then target:copy(d[i]) end
    d[i] = nil
  end
  return d[1], d[2], d[3]
end

local function turned(x, base, offset, interleaved, inverse)
  local out = laid_out_as(x, x:size(4))
  internal.rotary(x, out, base, offset, interleaved, inverse)
  return out
end

---@return gpu.Tensor out, ... then what `rotary_backward` takes after `needs`
function passes.rotary(x, base, offset, interleaved)
  if gpu.isTensor(offset) then offset = offset:double() end
  return turned(x, base, offset, interleaved, false), base, offset, interleaved
end

---@return gpu.Tensor
function passes.rotary_backward(g, _, base, offset, interleaved)
  return turned(g, base, offset, interleaved, true)
end

return passes
