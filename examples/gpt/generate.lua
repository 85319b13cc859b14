-- Continues a text, one token at a time.
local gpt = require "gpt.model"
local gpu = require "gpu"

---@param logits gpu.Tensor a vector
---@param options { temperature: number, top: integer }
---@return integer
local function draw(logits, options)
  local best, tokens = logits:topk(math.min(options.top, logits:size(1)), true)
  if options.temperature == 0 then return tokens[1] end
  return tokens[best:double():csub(best[1]):div(options.temperature):exp():multinomial(1)[1]]
end

---@param model table
---@param prompt integer[] at least one token
---@param options { temperature: number, top: integer }
---@return fun(): integer # gives the next token
return function(model, prompt, options)
  local context, tokens = model.config.n_positions, {}
  for i, token in ipairs(prompt) do
    tokens[i] = token
  end
  local cache, unread = { length = 0 }, math.min(#tokens, context)
  return function()
    -- Positions are learnt, so a full cache cannot slide: start again from its later half.
    if cache.length == context then
      cache.length, unread = 0, math.ceil(context / 2)
    end
    local input = gpu.tensor(
      { table.move(tokens, #tokens - unread + 1, #tokens, 1, {}) },
      { dtype = "int64" }
    )
    tokens[#tokens + 1], unread = draw(gpt.forward(model, input, cache):view(-1), options), 1
    return tokens[#tokens]
  end
end
