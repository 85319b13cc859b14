-- NVRTC is the real one here; only loading and launching are simulated.
local simulator = require "spec.support.simulator"

simulator.describe("a kernel", function()
  it("passes the specs that need none to run", function()
    local ran = simulator.machine({ gpus = 1 }):run {
      simulator.interpreter,
      "spec/support/run.lua",
      "--tags=checks",
      "spec/runtime/kernel_spec.lua",
    }
    assert.equal(0, ran.status, ran.stdout .. ran.stderr)
    assert.matches("%d%d successes / 0 failures / 0 errors / 0 pending", ran.stdout)
  end)

  it("is compiled once for each GPU that it runs on, and for no other", function()
    -- Only a build with PTX starts a GPU that is newer than the toolkit.
    local is_newer = os.getenv("GPU_BUILD"):find "%-ptx%d" ~= nil
    local machine = simulator.machine { [4] = { capability = is_newer and 140 or 90 } }
    local here, there, mixed = machine:call(function(gpu)
      gpu.use(2)
      local kernel = gpu.kernel(
        [[
        #if __CUDA_ARCH__ == 900
        __global__ void f(float *a, float *b, int n) {}
        #else
        __global__ void f(float *a, float *b, short n) {}
        #endif]],
        "f"
      )
      local near, far = gpu.empty(1), gpu.empty(1, { device = 4 })
      for _, x in ipairs { near, far, near, far } do
        kernel({ grid = 1, block = 1 }, x, x, 1)
      end
      return kernel:attributes().parameters[3],
        kernel:attributes(4).parameters[3],
        select(2, pcall(kernel, { grid = 1, block = 1 }, near, far, 1))
    end)
    assert.same({ "int", is_newer and "short" or "int" }, { here, there })
    assert.matches("its memory is on GPU 4, but the kernel runs on GPU 2", mixed)
    local loaded, launched = machine:log "loadModule", machine:log "launch"
    assert.same(
      { 2, "machine", is_newer and "ptx" or "machine" },
      { #loaded, loaded[1].code, loaded[2].code }
    )
    assert.same(
      { 2, 4, 2, 4 },
      { launched[1].gpu, launched[2].gpu, launched[3].gpu, launched[4].gpu }
    )
    assert.same({ 2, 4 }, machine:contexts())
  end)

  it("waits for another stream only where one of them writes", function()
    for type, expected in pairs { ["const float"] = false, float = true } do
      local machine = simulator.machine { gpus = 1, workSeconds = 0.01 }
      machine:call(function(gpu, _, source)
        local kernel, x = gpu.kernel(source, "f"), gpu.empty(1)
        local first, second = gpu.stream(), gpu.stream()
        first:run(kernel, { grid = 1, block = 1 }, x)
        second:run(kernel, { grid = 1, block = 1 }, x)
      end, { args = { ("__global__ void f(%s *x) {}"):format(type) } })
      local launched = machine:log "launch"
      assert.equal(expected, simulator.ordered(machine:log(), launched[1], launched[2]))
    end
  end)

  it("stays loaded for a graph, and is not loaded twice", function()
    local machine = simulator.machine { gpus = 1 }
    machine:call(function(gpu)
      local source = "__global__ void f() {}"
      local graph = gpu.capture(gpu.kernel(source, "f"), { grid = 1, block = 1 })
      gpu.trim()
      graph()
      gpu.kernel(source, "f")
    end)
    assert.same({ 1, 1 }, { #machine:log "loadModule", #machine:log "launch" })
  end)

  it("is loaded and launched again when memory was short", function()
    local machine = simulator.machine { gpus = 1 }
    machine:call(function(gpu, probe)
      probe.failCall(1, 2, "cuModuleLoadData")
      local kernel = gpu.kernel("__global__ void f() {}", "f")
      probe.failCall(1, 2, "cuLaunchKernel")
      kernel { grid = 1, block = 1 }
    end)
    assert.same({ 2, 1 }, { #machine:log "fault", #machine:log "launch" })
  end)

  it("reports a fatal fault at every later call, and leaves the CPU working", function()
    local messages, value = simulator.machine({ gpus = 1 }):call(function(gpu, probe)
      local kernel, options = gpu.kernel("__global__ void f() {}", "f"), { grid = 1, block = 1 }
      probe.failCall(1, 700, "cuLaunchKernel")
      local messages = {
        select(2, pcall(kernel, options)),
        select(2, pcall(gpu.ones, 1)),
        (select(2, pcall(gpu.kernel, "__global__ void g() {}", "g"))),
      }
      gpu.use "cpu"
      return messages, gpu.ones(1)[1]
    end)
    for i = 1, 3 do
      assert.matches("this process must restart", messages[i])
    end
    assert.equal(1, value)
  end)
end)
