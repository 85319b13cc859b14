-- torch.multinomialAlias for CUDA tensors: Walker's alias method, with a table built as Vose does.

local gpu = require "gpu"
local handle = require "gpu.torch.handle"
local torch = require "torch" ---@type any

local inner = handle.inner

---@param weights number[]
---@return integer[] aliases counted from 0, as Torch7's are
---@return number[] chances of keeping a class rather than taking its alias
local function build_table(weights)
  local total, aliases, chances, light, heavy = 0, {}, {}, {}, {}
  for _, weight in ipairs(weights) do
    total = total + (weight >= 0 and weight or 0 / 0)
  end
  if not (total > 0 and total < math.huge) then
    error("multinomialAliasSetup: the chances must be finite, not negative, and not all 0", 3)
  end
  for i, weight in ipairs(weights) do
    aliases[i], chances[i] = i - 1, weight / total * #weights
    table.insert(chances[i] < 1 and light or heavy, i)
  end
  while light[1] and heavy[1] do
    local taker, giver = table.remove(light), table.remove(heavy)
    aliases[taker], chances[giver] = giver - 1, chances[giver] - (1 - chances[taker])
    table.insert(chances[giver] < 1 and light or heavy, giver)
  end
  return aliases, chances
end

local setup_on_host, draw_on_host = torch.multinomialAliasSetup, torch.multinomialAlias

function torch.multinomialAliasSetup(weights, state)
  if not inner[weights] then return setup_on_host(weights, state) end
  local aliases, chances = build_table(inner[weights]:contiguous():view(-1):totable())
  local device = inner[weights]:device()
  state = state or {}
  state[1] = handle.wrap(gpu.tensor(aliases, { dtype = "int64", device = device }))
  state[2] = handle.wrap(inner[weights].new(chances))
  return state
end

function torch.multinomialAlias(output, state)
  if not inner[output] then return draw_on_host(output, state) end
  local aliases = handle.check(state[1], "multinomialAlias")
  local chances = handle.check(state[2], "multinomialAlias"):double()
  local classes = aliases.new(output:nElement()):random(1, aliases:nElement())
  local is_kept = chances.new(output:nElement()):uniform():lt(chances:index(1, classes))
  inner[output]:copy(gpu.where(is_kept, classes, aliases:index(1, classes):add(1)))
  return output
end
