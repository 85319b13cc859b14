-- Data-parallel training under gpu.compile.
local nccl = require "spec.support.nccl"
local support = require "spec.support"

-- Every rank trains on its half of each batch; rank 1 then trains alone, plainly, on all of it.
local function train(gpu, _, runs_kernels)
  local nn, optim = require "gpu.nn", require "gpu.optim"
  local group, BATCH, WIDTH = require("gpu.distributed").init(), 16, 512
  local function run(share, wrap, combine)
    gpu.manualSeed(1)
    local model = nn.Sequential {
      nn.Linear(WIDTH, WIDTH),
      nn.relu,
      nn.Linear(WIDTH, WIDTH),
      nn.relu,
      nn.Linear(WIDTH, WIDTH),
    }
    local optimizer = optim.sgd(model, { learningRate = 2, momentum = 0.9 })
    local gradient = gpu.grad(function(_, x) return nn.mse(model(x), x) end)
    local step = wrap(function(x) optimizer:step(combine((gradient(model, x)))) end)
    for _ = 1, runs_kernels and 4 or 1 do
      step(gpu.randn(BATCH, WIDTH):narrow(1, (group.rank - 1) * share + 1, share))
    end
    return gpu.cat { model[1].weight[1], model[3].weight[2], model[5].bias }:totable(), step
  end
  local function same(value) return value end
  local together, step = run(
    BATCH / 2,
    gpu.compile,
    function(grads) return group:allReduce(grads, "mean") end
  )
  local steps = {}
  for i, recorded in ipairs(gpu.graphs(step)[1]:info().steps) do
    steps[i] = recorded.name
  end
  return together, table.concat(steps, " "), group.rank == 1 and (run(BATCH, same, same))
end

nccl.describe("a compiled data-parallel step", function(new_machine, is_real)
  it("trains as one rank does, and reduces while the backward pass goes on", function()
    local ranks = nccl.job(new_machine(), 2, train, { args = { is_real } })
    local first, steps, alone = ranks[1]:results()
    assert.matches("collective.*matmul.*collective.*matmul.*collective.*optimizer", steps)
    if not is_real then return end
    support.same(first, (ranks[2]:results()))
    support.same(alone, first, 1e-5)
  end)
end)
