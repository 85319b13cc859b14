local simulator = require "spec.support.simulator"

simulator.describe("small blocks", function()
  it("are reused by the stream that released them, and by no other", function()
    local same_stream, other_stream = simulator.machine():call(function(gpu)
      local stream, x = gpu.stream(), gpu.empty(1000)
      local address = x:pointer()
      x:free()
      local other = stream:run(gpu.empty, 1000):pointer()
      return gpu.empty(990):pointer() == address, other == address
    end)
    assert.same({ true, false }, { same_stream, other_stream })
  end)

  it("are large enough at every boundary between sizes, and waste a quarter at most", function()
    local machine = simulator.machine()
    local sizes = machine:call(function(gpu)
      local sizes = {}
      for power = 8, 24 do
        for step = 4, 7 do
          for extra = 0, 1 do
            local bytes = step * 2 ^ (power - 2) + extra
            local block = gpu.empty(bytes, { dtype = "uint8" })
            block:narrow(1, bytes, 1):copy(gpu.empty(1, { dtype = "uint8", device = "cpu" })):free()
            sizes[#sizes + 1] = bytes
          end
        end
      end
      return sizes
    end)
    local allocated, copies = {}, machine:log "copy"
    for _, entry in ipairs(machine:log "allocate") do
      allocated[entry.memory] = entry.bytes
    end
    assert.equal(#sizes, #copies)
    for i, bytes in ipairs(sizes) do
      local given = allocated[copies[i].operands[1]]
      assert.is_true(given >= bytes and given <= math.max(512, bytes * 1.25), bytes .. " bytes")
    end
  end)

  it("of a size that is no longer wanted give way to those of one that is", function()
    local machine = simulator.machine { every = { memory = (526 + 1024) * 2 ^ 20 } }
    machine:call(function(gpu, probe)
      local function litter(count, elements)
        local blocks = {}
        for i = 1, count do
          blocks[i] = gpu.empty(elements)
        end
        for _, block in ipairs(blocks) do
          block:free()
        end
      end
      litter(80, 2 ^ 18)
      litter(10, 2 ^ 19)
      probe.mark "settled"
      litter(10, 2 ^ 19)
    end)
    local allocations = machine:log "allocate"
    assert.is_true(allocations[#allocations].position < machine:log("mark")[1].position)
  end)

  it("are not counted as used, and give way to a tensor that needs the room", function()
    local machine = simulator.machine { every = { memory = (526 + 1024) * 2 ^ 20 } }
    local used, reserved = machine:call(function(gpu)
      local function litter()
        local blocks = {}
        for i = 1, 40 do
          blocks[i] = gpu.empty(2 ^ 18)
        end
        for _, block in ipairs(blocks) do
          block:free()
        end
      end
      litter()
      local used = gpu.memory().used
      gpu.empty(1020 * 2 ^ 18):free()
      litter()
      gpu.trim()
      local reserved = gpu.memory().reserved
      litter()
      return used, reserved
    end)
    assert.same({ 0, 0, {} }, { used, reserved, machine:leaks() })
  end)
end)
