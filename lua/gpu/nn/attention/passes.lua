-- The forward and backward passes of attention and of rotary, on plain tensors.
local composed = require "gpu.nn.attention.composed"
local gpu = require "gpu"
local internal = require("gpu.native").internal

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

---@return gpu.Tensor out, ... then what `attention_backward` takes after `needs`
function passes.attention(q, k, v, mask, causal, scale)
  mask = prepared(mask, q)
  local out = laid_out_as(q, v:size(4))
  local statistics =
    gpu.empty(q:size(1), q:size(2), q:size(3), 2, { dtype = "float32", device = q:device() })
  if internal.attention(q, k, v, out, statistics, mask, causal, scale) then
    return out, q, k, v, mask, causal, scale, out, statistics
  end
  composed.forward({ q = q, k = k, v = v, mask = mask, causal = causal, scale = scale }, out)
  return out, q, k, v, mask, causal, scale
end

---@return gpu.Tensor d_q, gpu.Tensor d_k, gpu.Tensor d_v, gpu.Tensor? d_mask
function passes.attention_backward(g, needs, q, k, v, mask, causal, scale, out, statistics)
  if statistics and not needs[4] then
    local d_q, d_k = laid_out_as(q, q:size(4)), laid_out_as(k, k:size(4))
    local d_v = laid_out_as(v, v:size(4))
    if internal.attention(q, k, v, out, statistics, mask, causal, scale, g, d_q, d_k, d_v) then
      return d_q, d_k, d_v
    end
  end
  local call = { q = q, k = k, v = v, mask = mask, causal = causal, scale = scale }
  return composed.backward(call, g, needs[4])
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
