-- gpu.einsum, which plans once for each equation and set of sizes.
local common = require "gpu.ops.common"
local gpu = require("gpu.native").functions
local make_plan = require "gpu.ops.einsum.plan"

local fail = common.fail

local MOST_PLANS = 512
local plans, plan_count = {}, 0

---@param equation string
---@param tensors gpu.Tensor[]
---@param count integer of the arguments, which may hold nil
---@return gpu.EinsumPlan
local function plan_for(equation, tensors, count)
  if type(equation) ~= "string" then
    fail 'the first argument must be an equation, such as "ij,jk->ik"'
  end
  local key = ""
  for i = 1, count do
    if not gpu.isTensor(tensors[i]) then
      fail("operand %d must be a tensor, not %s", i, type(tensors[i]))
    end
    key = key .. table.concat(tensors[i]:size(), "x") .. ","
  end
  key = key .. ":" .. equation
  if not plans[key] then
    if plan_count == MOST_PLANS then
      plans, plan_count = {}, 0
    end
    plans[key], plan_count = make_plan(equation, tensors), plan_count + 1
  end
  return plans[key]
end

local function einsum(equation, ...)
  local slots = { ... }
  local plan = plan_for(equation, slots, select("#", ...))
  for i = 1, plan.is_total and #slots or 0 do
    -- A total is not held to the range of 16 bits.
    if slots[i]:elementSize() == 2 then slots[i] = slots[i]:float() end
  end
  for _, step in ipairs(plan.steps) do
    slots[step.slot] = step.run(slots[step.slot], step.argument or slots[step.other])
  end
  if plan.is_total then return slots[1]:sum() end
  return plan.is_view and slots[1]:clone() or slots[1]:contiguous()
end

return { einsum = einsum }
