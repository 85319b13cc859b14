local support = require "spec.support"

describe("loading the module", function()
  it("sets no global and prints nothing", function()
    local script = [[
      setmetatable(_G, { __newindex = function(_, name) error("set " .. name) end })
      local gpu = require "gpu"
      gpu.use "cpu"
      tostring(gpu.ones(2, 2) * gpu.ones(2, 2))]]
    assert.same(
      { "", 0 },
      { support.shell(support.quote(support.interpreter) .. " -e " .. support.quote(script)) }
    )
  end)

  it("opens none of the large libraries", function()
    local maps = support.run_lua "io.write(io.open('/proc/self/maps'):read '*a')"
    assert.is_truthy(maps:find "native.so")
    for _, library in ipairs { "cublas", "openblas", "nvidia%-ml", "nvrtc", "nccl" } do
      assert.is_nil(maps:find("lib" .. library), library)
    end
  end)
end)

support.each_device("closing Lua", function(device)
  it("is clean with live objects and running work", function()
    local script = [[
      kept = { gpu.randn(512, 512), gpu.buffer(9, { pinned = true }), gpu.stream(), gpu.event() }
      kept.graph = gpu.capture(function() kept[1]:tanh() end)
      for _ = 1, 20 do kept[3]:run(kept.graph) end]]
    assert.same({ "", 0 }, { support.run_lua(script, device) })
  end)

  it("turns a late finaliser's calls into errors", function()
    local script = ([[
      local gpu, tensor
      late = newproxy and newproxy(true) or setmetatable({}, { __gc = true })
      getmetatable(late).__gc = function()
        print(pcall(tensor.add, tensor, 1))
        print(pcall(gpu.zeros, 1))
      end
      gpu = require "gpu"
      gpu.use %q
      tensor = gpu.zeros(1)]]):format(device.uuid or "cpu")
    local output, status =
      support.shell(support.quote(support.interpreter) .. " -e " .. support.quote(script))
    assert.equal(0, status)
    assert.equal(2, select(2, output:gsub("false[^\n]*this Lua state is closing", "")))
  end)
end)

support.each_device("on Lua 5.4", function()
  if _VERSION ~= "Lua 5.4" then return pending("this is " .. _VERSION) end
  local gpu = require "gpu"

  it("integers keep all 64 bits, and stay integers", function()
    local big = gpu.tensor({ math.maxinteger - 1, math.mininteger }, { dtype = "int64" })
    assert.same({ math.maxinteger, math.mininteger + 1 }, big:add(1):totable())
    assert.same(
      { "integer", "integer", "integer", "float" },
      { math.type(big[1]), math.type(big:sum()), math.type(big:size(1)), math.type(big:float()[1]) }
    )
  end)

  it("a to-be-closed tensor or buffer is freed at the end of its block", function()
    local close = assert(load "local value <close> = ...")
    for _, value in ipairs { gpu.ones(2), gpu.buffer(2) } do
      close(value)
      assert.is_true(value:isFreed())
    end
  end)
end)
