-- Ctrl-C, as a real signal. bench/interrupt.lua measures how soon it takes effect.
local endless = require "spec.support.endless"
local simulator = require "spec.support.simulator"
local support = require "spec.support"

local SIGINT = 2

local function interrupt(process)
  process:await "ready"
  simulator.probe.sleep(0.1) -- to be inside the wait, not before it
  process:kill(SIGINT)
  return process:wait()
end

local function check_ends(process)
  local run = interrupt(process)
  assert.matches("interrupted!", run.stderr)
  assert.equal(1, run.status)
end

support.each_device("Ctrl-C", function(device)
  after_each(simulator.cleanUp)
  local function start(fn, ...)
    return simulator.realMachine():start(fn, { args = { device.uuid or "cpu", ... } })
  end

  for name in pairs(endless.loops) do
    it("ends " .. name, function()
      check_ends(start(function(gpu, _, which, loop)
        gpu.use(which)
        require("spec.support.endless").loops[loop](gpu)
      end, name))
    end)
  end

  it("can be caught, and leaves the stream and the selection as they were", function()
    local process = start(function(gpu, _, which)
      local stream = gpu.stream(which)
      gpu.use "cpu"
      local loop = require("spec.support.endless").loops["a loop of small calls"]
      local _, message = pcall(stream.run, stream, loop, gpu)
      return message, gpu.current().kind, gpu.ones(3, { device = which }):add(1)[3]
    end)
    interrupt(process)
    local message, kind, sum = process:results()
    assert.matches("interrupted!", message)
    assert.same({ "cpu", 2 }, { kind, sum })
  end)
end)

simulator.describe("Ctrl-C", function()
  for name in pairs(endless.waits) do
    it("ends " .. name .. ", and the process with it", function()
      local machine = simulator.machine { workSeconds = 1000 }
      check_ends(machine:start(function(gpu, _, wait)
        gpu.use(2)
        require("spec.support.endless").waits[wait](gpu, function() gpu.ones(1) end)
      end, { args = { name } }))
      -- Real CUDA would have blocked in either.
      assert.is_true(#machine:log "launch" < 1000)
      for _, entry in ipairs(machine:log "free") do
        assert.not_equal(0, entry.gpu, "pinned memory was freed")
      end
    end)
  end

  it("a second time ends the process while cuBLAS waits for the GPU at exit", function()
    for _, catches in ipairs { false, true } do
      local process = simulator.machine { workSeconds = 1000 }:start(function(gpu, _, exits)
        local a = gpu.empty(4096, 4096, { dtype = "float64" })
        assert(gpu.matmulKernel(a, a) == "cublas")
        local _, message = pcall(function()
          gpu.mm(a, a)
          print "ready"
          gpu.synchronize()
        end)
        print(message)
        if exits then os.exit(130) end
        error(message)
      end, { args = { catches } })
      process:await "ready"
      simulator.probe.sleep(0.1)
      process:kill(SIGINT)
      process:await "interrupted!"
      assert.equal(-SIGINT, interrupt(process).status)
    end
  end)

  it("leaves later copies right, after one that it cut short", function()
    local process = simulator.machine { workSeconds = 1 }:start(function(gpu)
      local buffer = gpu.buffer "abc"
      local _, message = pcall(function()
        print "ready"
        buffer:read()
      end)
      return message, buffer:read()
    end)
    interrupt(process)
    local message, content = process:results()
    assert.matches("interrupted!", message)
    assert.equal("abc", content)
  end)
end)
