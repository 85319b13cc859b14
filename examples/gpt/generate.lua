-- Continues a text, one token at a time.
local gpt = require "gpt.model"
local gpu = require "gpu"

---@param logits gpu.Tensor a vector
---@param options { temperature: number, top: integer }
---@return gpu.Tensor # one token
local function draw(logits, options)
  if options.temperature == 0 then return logits:argmax(1) end
  local best, tokens = logits:topk(math.min(options.top, logits:size(1)), true)
  local scores = best:double()
  return tokens:index(1, (scores - scores:max(1)):div(options.temperature):exp():multinomial(1))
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
  local cache, cached, last = { length = gpu.zeros(1, { dtype = "int64" }) }, 0, nil
  local function after(input)
    return draw(gpt.forward(model, input:view(1, -1), cache):view(-1), options)
  end
  local after_one = gpu.compile(after)
  return function()
    if last and cached < context then
      last, cached = after_one(last), cached + 1
    else
      -- Positions are learnt, so a full cache cannot slide: start again from its later half.
      cached = last and math.ceil(context / 2) or math.min(#tokens, context)
      cache.length:zero()
      last = after(
        gpu.tensor(table.move(tokens, #tokens - cached + 1, #tokens, 1, {}), { dtype = "int64" })
      )
    end
    tokens[#tokens + 1] = last:item()
    return tokens[#tokens]
  end
end
