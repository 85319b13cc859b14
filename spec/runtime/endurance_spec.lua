local gpu = require "gpu"
local nn = require "gpu.nn"
local optim = require "gpu.optim"
local support = require "spec.support"

local function resident_bytes()
  local file = assert(io.open "/proc/self/statm")
  local _, pages = file:read("*n", "*n")
  file:close()
  return pages * 4096
end

support.each_device("a long run", function()
  it("holds host and device memory flat over 25,000 training steps", function()
    if support.sanitized then return pending "sanitizers hold memory of their own" end
    gpu.manualSeed(1)
    local model = nn.Sequential { nn.Linear(6, 5), nn.relu, nn.Linear(5, 3) }
    local optimizer = optim.sgd(model, { learningRate = 0.1 })
    local batch, classes = gpu.randn(3, 6), gpu.range(1, 3):long()
    local gradient = gpu.grad(function() return nn.crossEntropy(model(batch), classes) end)
    local function train(steps)
      gpu.resetPeak()
      for _ = 1, steps do
        optimizer:step((gradient(model)))
      end
      return resident_bytes(), gpu.memory().peak
    end
    local host, device = train(5000)
    local later_host, later_device = train(20000)
    assert.is_true(later_host < host + 2 ^ 22, ("grew by %d bytes"):format(later_host - host))
    assert.is_true(later_device < 2 * device)
    support.same(gpu.eye(3), model(batch):softmax(), 0.01)
  end)
end)
