-- nn.attention and nn.rotary.
local check = require "gpu.nn.check"
local gpu = require "gpu"
local passes = require "gpu.nn.attention.passes"
local tape = require "gpu.autograd.tape"
local tree = require "gpu.tree"

local nn = {}

local attend = tape.operation(passes.attention, passes.attention_backward)
local turn = tape.operation(passes.rotary, passes.rotary_backward)

local ATTENTION_OPTIONS = { "causal", "length", "mask", "scale" }
local ROTARY_OPTIONS = { "offset", "base", "interleaved" }

local function check_heads(x, what)
  if check.floating(x, what):dim() ~= 4 then
    check.fail("%s must be batch x heads x length x size, but is %s", what, check.shape(x))
  end
  return x
end

local function is_one_element(value) return gpu.isTensor(value) and value:nElement() == 1 end

local function check_mask(mask)
  local fits = gpu.isTensor(mask) and (mask:dtype() == "uint8" or tree.floating(mask))
  if not fits or mask:dim() < 1 or mask:dim() > 4 then
    check.expected(mask, "option 'mask'", "a uint8 or floating tensor of 1 to 4 dimensions")
  end
end

---@return gpu.Tensor? # nil where there are no keys to leave out
local function length_of(length, k)
  if not is_one_element(length) then
    local count = check.count(length, "option 'length'", 0)
    length = gpu.full(count, 1, { dtype = "int64", device = k:device() })
  elseif tree.floating(length) then
    check.expected(length, "option 'length'", "a whole number, or an integer tensor of one")
  end
  return k:size(3) > 0 and length:long() or nil
end

---@class gpu.AttentionOptions
---@field causal? boolean the last query sees every key, and each one before it a key fewer
---@field length? integer|gpu.Tensor only so many of the keys count, as in a cache
---@field mask? gpu.Tensor expands to the scores; uint8 marks what is seen, and floats are added
---@field scale? number|gpu.Tensor 1 / √size

--- softmax(scale·q·kᵀ + mask)·v, for tensors of batch × heads × length × size.
---@param q gpu.Tensor
---@param k gpu.Tensor which may have fewer heads
---@param v gpu.Tensor with the heads and length of k
---@param options? gpu.AttentionOptions
---@return gpu.Tensor
function nn.attention(q, k, v, options)
  q, k, v = check_heads(q, "q"), check_heads(k, "k"), check_heads(v, "v")
  options = check.options(options, ATTENTION_OPTIONS)
  local causal, scale = check.boolean(options.causal, "option 'causal'", false), options.scale
  if options.mask ~= nil then check_mask(options.mask) end
  if scale == nil then
    scale = 1 / math.sqrt(q:size(4))
  elseif is_one_element(scale) then
    q, scale = gpu.cmul(q, scale:to(q:dtype()):view(1, 1, 1, 1)), 1
  else
    check.number(scale, "option 'scale'")
  end
  local mask, length = options.mask, options.length ~= nil and length_of(options.length, k) or nil
  local tracks = tape.tracks
  if length and (tracks(q) or tracks(k) or tracks(v) or tracks(mask)) then
    mask, causal, length = passes.shortened(q, k, mask, causal, length), false, nil
  end
  return attend(tape.cast(q), tape.cast(k), tape.cast(v), mask, causal, scale, length)
end

---@class gpu.RotaryOptions
---@field offset? number|gpu.Tensor how many positions come before the first row; 0
---@field base? number 10000
---@field interleaved? boolean neighbours pair up, not a row's two halves

--- Rotary position embedding, for a tensor of batch × heads × length × size.
---@param x gpu.Tensor
---@param options? gpu.RotaryOptions
---@return gpu.Tensor
function nn.rotary(x, options)
  check_heads(x, "the input")
  options = check.options(options, ROTARY_OPTIONS)
  local offset, base = options.offset, options.base
  if offset == nil then offset = 0 end
  if base == nil then base = 10000 end
  if not is_one_element(offset) then
    check.number(offset, "option 'offset'")
  elseif tape.tracks(offset) then
    check.fail "option 'offset' has no gradient. Pass offset:detach()"
  end
  check.number(base, "option 'base'", 1)
  return turn(x, base, offset, check.boolean(options.interleaved, "option 'interleaved'", false))
end

return nn
