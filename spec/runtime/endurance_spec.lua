local support = require "spec.support"

support.each_device("a long run", function(device)
  -- In a process of its own, since garbage grows with the heap that other specs leave.
  it("holds host and device memory flat over 25,000 training steps", function()
    if support.sanitized then return pending "sanitizers hold memory of their own" end
    local output, status = support.run_lua(
      [[
        local nn, optim = require "gpu.nn", require "gpu.optim"
        gpu.manualSeed(1)
        local model = nn.Sequential { nn.Linear(6, 5), nn.relu, nn.Linear(5, 3) }
        local optimizer = optim.sgd(model, { learningRate = 0.1 })
        local batch, classes = gpu.randn(3, 6), gpu.range(1, 3):long()
        local gradient = gpu.grad(function() return nn.crossEntropy(model(batch), classes) end)
        for _, steps in ipairs { 5000, 20000 } do
          gpu.resetPeak()
          for _ = 1, steps do
            optimizer:step((gradient(model)))
          end
          local _, pages = assert(io.open "/proc/self/statm"):read("*n", "*n")
          print(pages * 4096, gpu.memory().peak)
        end
        print((model(batch):softmax() - gpu.eye(3)):abs():max())
      ]],
      device
    )
    assert.equal(0, status, output)
    local host, peak, later_host, later_peak, distance = output:match(("(%S+)%s"):rep(5))
    assert.is_true(later_host - host < 2 ^ 22, output)
    assert.is_true(later_peak / peak < 2, output)
    assert.is_true(tonumber(distance) < 0.01, output)
  end)
end)
