local simulator = require "spec.support.simulator"
local torch7 = require "spec.torch.support"

torch7.describe(simulator.describe, "cutorch's devices", function()
  it("are gpu.use's, whichever of the two selects", function()
    local machine = simulator.machine {}
    local seen = machine:call(function(gpu)
      require "gpu.torch"
      local cutorch, torch = require "cutorch", require "torch"
      gpu.use(2)
      local seen =
        { cutorch.getDeviceCount(), cutorch.getDevice(), torch.ones(3):cuda():getDevice() }
      cutorch.setDevice "4"
      cutorch.manualSeed(1)
      cutorch.synchronizeAll()
      seen[4], seen[5] = gpu.current().index, torch.CudaTensor(3):getDevice()
      seen[6] = cutorch.getDeviceProperties(3).name == gpu.device(3).name
      seen[7] = select(2, cutorch.getMemoryUsage()) == gpu.memory(4).total
      return seen
    end)
    assert.same({ 4, 2, 2, 4, 4, true, true }, seen)
    assert.same({ 2, 4 }, machine:contexts())
  end)

  it("explain a number counted from 0", function()
    local message = simulator.machine({}):call(function()
      require "gpu.torch"
      return select(2, pcall(require("cutorch").setDevice, 0))
    end)
    assert.matches("numbered from 1", message)
  end)

  it("take a clone to the selected GPU, and a view to its source's", function()
    local seen = simulator.machine({}):call(function()
      require "gpu.torch"
      local cutorch, torch = require "cutorch", require "torch"
      local first = torch.CudaTensor(3)
      local moved = cutorch.withDevice(3, function() return first:clone() end)
      return { moved:getDevice(), cutorch.getDevice(), torch.CudaTensor():set(moved):getDevice() }
    end)
    assert.same({ 3, 1, 3 }, seen)
  end)

  it("each keep a seed of their own", function()
    local seeds = simulator.machine({}):call(function(gpu)
      require "gpu.torch"
      local cutorch = require "cutorch"
      for index = 1, 2 do
        cutorch.setDevice(index)
        cutorch.manualSeed(10 * index)
      end
      return { gpu.initialSeed(1), gpu.initialSeed(2), gpu.initialSeed(3) }
    end)
    assert.same({ 10, 20, 20 }, seeds)
  end)

  it("start a worker thread on the selected GPU, and keep a shared tensor on its own", function()
    if not package.searchpath("libthreads", package.cpath) then return pending "needs threads" end
    local seen = simulator.machine({}):call(function(gpu)
      require "gpu.torch"
      gpu.use(2)
      local threads, seen = require "threads", nil
      threads.Threads.serialization "threads.sharedserialize"
      local pool = threads.Threads(1)
      pool:addjob(function()
        local cutorch, torch = require "cutorch", require "torch"
        local first = cutorch.getDevice()
        cutorch.setDevice(3)
        return first, torch.CudaTensor(4)
      end, function(first, made) seen = { first, made:getDevice(), gpu.current().index } end)
      pool:terminate()
      return seen
    end)
    assert.same({ 2, 3, 2 }, seen)
  end)

  it("each get a copy and a share from nn.DataParallelTable, and the first the results", function()
    local seen = simulator.machine({}):call(function()
      require "gpu.torch"
      require "cunn"
      local cutorch, nn, torch = require "cutorch", require "nn", require "torch"
      local function placement(model)
        return model.impl:exec(function(copy, i)
          local share = model.inputGpu[i]
          return {
            copy.weight:getDevice(),
            copy.output:getDevice(),
            share:getDevice(),
            #share:totable(),
          }
        end)
      end
      local model = nn.DataParallelTable(1):add(nn.CMul(3), { 3, 2, 4 }):cuda()
      local input = torch.CudaTensor(7, 3)
      local weights = model:getParameters()
      local gradient = model:backward(input, model:forward(input))
      nn.DataParallelTable.deserializeNGPUs = 2
      local loaded = model:clone()
      loaded:forward(input)
      return {
        placement(model),
        {
          weights:getDevice(),
          model.output:getDevice(),
          gradient:getDevice(),
          cutorch.getDevice(),
        },
        placement(loaded),
      }
    end)
    assert.same({
      { { 3, 3, 3, 3 }, { 2, 2, 2, 2 }, { 4, 4, 4, 2 } },
      { 3, 3, 3, 1 },
      { { 1, 1, 1, 4 }, { 2, 2, 2, 3 } },
    }, seen)
  end)
end)
