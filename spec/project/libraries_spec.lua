local lfs = require "lfs"
local simulator = require "spec.support.simulator"

describe("OpenBLAS", function()
  after_each(simulator.cleanUp)

  local function multiply(gpu)
    local a = gpu.ones(256, 256, { device = "cpu" })
    return (a * a)[1][1], io.open("/proc/self/maps"):read("*a"):match "/%S*libopenblas%S*"
  end

  for _, name in ipairs { "libopenblasp.so.0", "libopenblaso.so.0" } do
    it("is taken from Fedora's threaded " .. name .. " before the serial one", function()
      local machine = simulator.realMachine()
      local _, real = machine:call(multiply)
      local folder, unusable = machine.folder, os.getenv "GPU_BUILD" .. "/simulator/probe.so"
      assert(lfs.link(real, folder .. "/" .. name, true))
      assert(lfs.link(unusable, folder .. "/libopenblas.so.0", true))
      local path = folder .. ":" .. (os.getenv "LD_LIBRARY_PATH" or folder)
      assert.equal(256, (machine:call(multiply, { env = { LD_LIBRARY_PATH = path } })))
    end)
  end
end)
