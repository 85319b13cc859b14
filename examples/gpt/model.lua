-- GPT-2's architecture, with the names that its checkpoints use.
local gpu = require "gpu"
local nn = require "gpu.nn"

local gpt = {}

---@alias gpt.Config table<"vocab_size"|"n_positions"|"n_embd"|"n_head"|"n_layer", integer>

--- The keys and values of the first `length` positions, by block. The length is one int64, so that
--- one recording serves all positions.
---@alias gpt.Cache { length: gpu.Tensor, [table]: gpu.Tensor }

---@param config gpt.Config
---@return table model
function gpt.new(config)
  local width = config.n_embd
  local function initialized(layer, deviation)
    layer.weight:normal(0, deviation or 0.02)
    if layer.bias then layer.bias:zero() end
    return layer
  end
  local residual = 0.02 / math.sqrt(2 * config.n_layer)
  local model = { config = config, h = {}, ln_f = nn.LayerNorm(width) }
  model.wte = initialized(nn.Embedding(config.vocab_size, width))
  model.wpe = initialized(nn.Embedding(config.n_positions, width))
  for i = 1, config.n_layer do
    local block = { ln_1 = nn.LayerNorm(width), ln_2 = nn.LayerNorm(width), attn = {}, mlp = {} }
    block.attn.c_attn = initialized(nn.Linear(width, 3 * width))
    block.attn.c_proj = initialized(nn.Linear(width, width), residual)
    block.mlp.c_fc = initialized(nn.Linear(width, 4 * width))
    block.mlp.c_proj = initialized(nn.Linear(4 * width, width), residual)
    model.h[i] = block
  end
  return model
end

local function attend(attn, x, config, cache, positions)
  local batch, length, heads = x:size(1), x:size(2), config.n_head
  local qkv = attn.c_attn(x):view(batch, length, 3, heads, -1):permute(3, 1, 4, 2, 5)
  local kv = qkv:narrow(1, 2, 2)
  if cache then
    cache[attn] = cache[attn] or kv.new(2, batch, heads, config.n_positions, kv:size(5)):zero()
    kv = cache[attn]:indexCopy(4, positions, kv)
  end
  local y = nn.attention(qkv[1], kv[1], kv[2], { causal = true, length = cache and cache.length })
  return attn.c_proj(y:transpose(2, 3):view(batch, length, -1))
end

---@param model table
---@param tokens gpu.Tensor batch × length
---@param cache? gpt.Cache what came before the tokens, which gains them
---@return gpu.Tensor logits batch × length × vocabulary; with a cache, of the last token only
function gpt.forward(model, tokens, cache)
  local length = tokens:size(2)
  local positions = cache and gpu.range(1, length, { dtype = "int64" }):add(cache.length)
  local places = cache and model.wpe(positions) or model.wpe.weight:narrow(1, 1, length)
  if cache then cache.length:add(length) end
  local x = model.wte(tokens) + places:unsqueeze(1)
  for _, block in ipairs(model.h) do
    x = x + attend(block.attn, block.ln_1(x), model.config, cache, positions)
    x = x + block.mlp.c_proj(nn.gelu(block.mlp.c_fc(block.ln_2(x)), "tanh"))
  end
  return nn.linear(model.ln_f(cache and x:narrow(2, length, 1) or x), model.wte.weight)
end

return gpt
