local gpu = require "gpu"
local programs = require "spec.graph.programs"
local support = require "spec.support"

local function outcome(inputs, first, second)
  local tensors = { inputs[1], inputs[2], inputs[3] }
  tensors[#tensors + 1] = first
  tensors[#tensors + 1] = second
  for i, tensor in ipairs(tensors) do
    -- NaNs differ in their bits from one kernel to another.
    tensors[i] = tensor:clone():maskedFill(tensor:isnan(), 99):bytes()
  end
  return tensors
end

support.each_device("a captured random program", function(device)
  it("gives the bits of the plain calls, twice over", function()
    -- A GPU compiles a few kernels for each.
    local first = tonumber(os.getenv "GPU_FIRST_SEED") or 1
    local count, fused = (device.kind == "cpu" and not support.sanitized) and 200 or 12, 0
    for seed = first, first + count - 1 do
      local inputs = programs.inputs(seed)
      programs.run(seed, inputs)
      local expected = outcome(inputs, programs.run(seed, inputs))

      inputs = programs.inputs(seed)
      local graph, result, other = gpu.capture(programs.run, seed, inputs)
      graph()
      graph()
      for i, bytes in ipairs(outcome(inputs, result, other)) do
        assert.is_true(
          bytes == expected[i],
          ("seed %d, tensor %d of\n%s"):format(seed, i, tostring(graph))
        )
      end
      fused = fused + graph:info().fused
      graph:free()
    end
    assert.is_true(fused > 2 * count)
  end)
end)
