local support = require "spec.support"
local torch7 = require "spec.torch.support"

local PRELUDE = [[
  require "gpu.torch"
  local threads = require "threads"
  threads.Threads.serialization "threads.%s"
  local pool = threads.Threads(2)
  local function run(job, ...)
    local results
    pool:addjob(job, function(...) results = { ... } end, ...)
    pool:synchronize()
    return unpack(results)
  end
  local function show(x) print(table.concat(x:totable(), " ")) end
]]

torch7.each_device("Torch7's threads", function(device)
  if not package.searchpath("libthreads", package.cpath) then
    return pending "the threads package is not on the Lua path"
  end

  -- A failure inside the package ends the process, so each case has its own.
  local function output_of(source, serialization)
    -- LuaJIT before 2023 can spin for ever in a pool's finaliser.
    source = source .. " pool:terminate()"
    local output, status =
      support.run_lua(PRELUDE:format(serialization or "sharedserialize") .. source, device)
    assert.equal(0, status, output)
    return output
  end

  it("find cutorch and cunn, on the selected device, and copy tensors by default", function()
    local source = [[
      local x = torch.CudaTensor { -1, 2 }
      local y, kind = run(function()
        require "cutorch"
        require "cunn"
        return nn.ReLU(true):cuda():forward(x), require("gpu").current().kind
      end)
      show(x) show(y) print(kind)
    ]]
    assert.equal("-1 2\n0 2\n" .. device.kind .. "\n", output_of(source, "serialize"))
  end)

  it("share tensors, their views and their storages, with all work in order", function()
    local source = [[
      local x = torch.CudaLongTensor(2 ^ 16):zero()
      local tail, storage = x:narrow(1, 2 ^ 16, 1), x:storage()
      for _ = 1, 20 do
        x:add(1)
        run(function() for _ = 1, 10 do x:add(1) end end)
      end
      print(x:min(), x:max(), run(function()
        storage[1] = 7
        local same = torch.pointer(tail:storage()) == torch.pointer(storage)
        return tail[1], same, tail:storageOffset()
      end))
      print(x[1], rawequal(x, run(function() return x end)))
    ]]
    assert.equal("220\t220\t220\ttrue\t65536\n7\ttrue\n", output_of(source))
  end)

  it("see each other's resizes and sets", function()
    local source = [[
      local x = torch.CudaTensor()
      pool:specific(true)
      local function on(worker, job) pool:addjob(worker, job) pool:synchronize() end
      on(1, function() kept = x:resize(2):fill(1) end)
      show(x)
      x:resize(3)[3] = 5
      on(1, function() kept:mul(2) end)
      show(x)
      on(2, function() x:set(torch.CudaTensor { 8, 9 }) end)
      on(1, function() kept:add(1) end)
      show(x)
    ]]
    assert.equal("1 1\n2 2 10\n9 10\n", output_of(source))
  end)

  it("train one module's weights", function()
    local source = [[
      require "cunn"
      local model = nn.Linear(2, 1):cuda()
      local weights, gradients = model:getParameters()
      weights:fill(1)
      pool:terminate()
      pool = threads.Threads(1, function() require "cunn" end)
      run(function()
        local input = torch.CudaTensor { 1, 2 }
        model:zeroGradParameters()
        model:backward(input, model:forward(input))
        model:updateParameters(0.25)
      end)
      show(model.output) show(weights)
    ]]
    assert.equal("4\n0 -1 0\n", output_of(source))
  end)

  it("leave what they made behind, until its last holder drops it", function()
    local source = [[
      local made, pinned = run(function()
        require "cutorch"
        return torch.CudaTensor(2 ^ 18):fill(3), cutorch.createCudaHostTensor(2):fill(4)
      end)
      pool:terminate()
      gpu.trim()
      print(made:sum() / 2 ^ 18, gpu.memory().used >= 2 ^ 20) show(pinned)
      made = nil
      gpu.trim()
      print(gpu.memory().used < 2 ^ 20)
    ]]
    assert.equal("3\ttrue\n4 4\ntrue\n", output_of(source))
  end)

  if device.kind == "cpu" then return end -- where nothing is pinned

  it("raise an error at memory that cannot be shared", function()
    local source = [[
      local x = require("gpu.torch").toTorch(gpu.ones(2, { pinned = true }))
      print(run(function() return pcall(x.sum, x) end))
    ]]
    assert.matches("^false\t.*freed", output_of(source))
  end)
end)
