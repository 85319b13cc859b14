local support = require "spec.support"

-- In a process of its own, since the benchmark keeps its operands.
local SCRIPT = [[
  local operands, compared = require "bench.operations.operands", 0
  for _, case in ipairs(require "bench.operations.cases") do
    if not case.rows or case.rows[1] ~= "large" then
      local row = operands.draw(case, "small", 1, "cpu")
      local function bound()
        gpu.manualSeed(1)
        local call = operands.bind(case, row)
        gpu.manualSeed(2)
        return call
      end
      local expected = bound()()
      local recorded, graph, result = pcall(gpu.capture, bound())
      if not recorded then
        if not graph:find "inside gpu.capture" then print(case[1], graph) end
      elseif gpu.isTensor(expected) and not case[1]:find "empty" then
        graph()
        -- A graph cannot ask whether the rank is full, and so lstsq takes its general method.
        local is_close = case[1]:find "lstsq" and expected:dist(result) < 1e-4 * expected:norm()
        if not is_close and expected:bytes() ~= result:bytes() then print(case[1], "differs") end
        compared = compared + 1
      end
    end
  end
  assert(compared > 150)]]

support.each_device("every operation", function(device)
  it(
    "gives the same in a graph, or says that it cannot be recorded",
    function() assert.same({ "", 0 }, { support.run_lua(SCRIPT, device) }) end
  )
end)
