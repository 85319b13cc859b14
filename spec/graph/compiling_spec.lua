-- NVRTC is the real one here; only loading and launching are simulated.
local lfs = require "lfs"
local simulator = require "spec.support.simulator"
local support = require "spec.support"

local function chain(gpu)
  gpu.use(1)
  local x = gpu.empty(1000)
  local graph = gpu.capture(function() return (x * 2):add(x):tanh() end)
  graph()
  return graph:info().launches, graph:info().unfusedBecause
end

simulator.describe("fused kernels", function()
  it("compile for every kind of dtype and layout", function()
    local machine = simulator.machine { gpus = 1 }
    local launches = machine:call(function(gpu)
      gpu.use(1)
      local x, column = gpu.empty(33, 16), gpu.empty(33, 1)
      local graph = gpu.capture(function()
        local y = gpu.where(x:gt(column), x:to "float16", 2):to("float64"):pow(2.5):to "bfloat16"
        return y:erf():to("int64"):lshift(2):to("uint8"):add(1):to "int32", x:t():clone():neg()
      end)
      assert(not graph:info().unfusedBecause, graph:info().unfusedBecause)
      graph()
      return graph:info().launches
    end)
    assert.is_true(launches <= 3)
    assert.equal(launches, #machine:log "launch")
  end)

  it("come from the cache, unless that is damaged or others can write to it", function()
    local machine, cache = simulator.machine { gpus = 1 }, support.scratch_folder(finally)
    local broken = support.scratch_folder(function() end)
    support.shell(("cd %s; touch libnvrtc.so.12 libnvrtc.so.13"):format(support.quote(broken)))
    local function launches(has_nvrtc)
      local env = { XDG_CACHE_HOME = cache }
      if not has_nvrtc then
        env.LD_LIBRARY_PATH = broken .. ":" .. machine:environment().LD_LIBRARY_PATH
      end
      return machine:call(chain, { env = env })
    end

    local unfused, reason = launches(false)
    assert.equal(3, unfused)
    assert.matches("cannot load .*libnvrtc", reason)
    assert.equal(1, (launches(true)))
    assert.equal(1, (launches(false)))
    local folder = cache .. "/lua-gpu"
    assert.equal("rwx------", lfs.attributes(folder, "permissions"))

    support.shell("chmod o+w " .. support.quote(folder))
    assert.equal(3, (launches(false)))
    support.shell(("cd %s; chmod o-w .; truncate -s -9 *.kernel"):format(support.quote(folder)))
    assert.equal(3, (launches(false)))
    assert.equal(1, (launches(true)))
    assert.equal(1, (launches(false)))
    support.shell("rm -r " .. support.quote(broken))
  end)

  it("need no cache", function()
    local machine = simulator.machine { gpus = 1 }
    assert.equal(1, (machine:call(chain, { env = { XDG_CACHE_HOME = "/proc/none" } })))
  end)
end)
