local Network = require "examples.network"
local gpu = require "gpu"
local support = require "spec.support"

local function resident_bytes()
  local file = assert(io.open "/proc/self/statm")
  local _, pages = file:read("*n", "*n")
  file:close()
  return pages * 4096
end

support.each_device("a long run", function()
  it("holds host and device memory flat over 100,000 training steps", function()
    if support.sanitized then return pending "sanitizers hold memory of their own" end
    gpu.manualSeed(1)
    local network, batch, targets = Network.new(6, 5, 3), gpu.randn(3, 6), gpu.eye(3)
    local function train(steps)
      gpu.resetPeak()
      for _ = 1, steps do
        network:backward(batch, targets)
        network.parameters:add(-0.01, network.gradient)
      end
      return resident_bytes(), gpu.memory().peak
    end
    local host, device = train(20000)
    local later_host, later_device = train(80000)
    assert.is_true(later_host < host + 2 ^ 24, ("grew by %d bytes"):format(later_host - host))
    assert.is_true(later_device < 2 * device)
    support.same(targets, network:forward(batch):softmax(), 0.01)
  end)
end)
