local simulator = require "spec.support.simulator"

simulator.describe("on a GPU", function()
  it("each fused operation takes a few launches, and none waits", function()
    local machine = simulator.machine()
    machine:call(function(gpu, probe)
      gpu.use(1)
      local internal, optim = require("gpu.native").internal, require "gpu.optim"
      local x, w, model, grads = gpu.empty(512, 64), gpu.empty(64), {}, {}
      local targets = gpu.empty(512, { dtype = "int64" })
      for i = 1, 200 do
        model[i], grads[i] = gpu.empty(i), gpu.empty(i)
      end
      local optimizer = optim.adamw(model)
      probe.mark "rows"
      local _, statistics = internal.rowNorm(x, w, w, 1e-5, true)
      internal.rowNormBackward(x, w, w, x, statistics, true)
      probe.mark "channels"
      _, statistics = internal.channelNorm(x, w, w, 1e-5, 0, false, w.new(64), w.new(64), 0.1)
      internal.channelNormBackward(x, w, w, x, statistics, 0, false)
      probe.mark "entropy"
      local loss, saved = internal.crossEntropy(x, targets, nil, 0)
      internal.crossEntropyBackward(x, targets, nil, 0, nil, loss, saved)
      probe.mark "step"
      optimizer:step(grads)
      probe.mark "end"
    end)
    local counts, label = {}, nil
    for _, entry in ipairs(machine:log()) do
      label = entry.label or label
      if label and label ~= "end" and ("launch copy finished"):find(entry.call) then
        counts[label .. " " .. entry.call] = (counts[label .. " " .. entry.call] or 0) + 1
      end
    end
    assert.same(
      { ["rows launch"] = 3, ["channels launch"] = 6, ["entropy launch"] = 3, ["step launch"] = 4 },
      counts
    )
  end)
end)
