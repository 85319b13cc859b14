-- Calls every public function with random arguments, right and wrong. Each call must return or
-- raise a message. It runs in a child process, so that a crash is a failure and names the call.
local support = require "spec.support"

support.each_device("random calls", function(device)
  local is_slow = support.sanitized and device.kind ~= "cpu"
  local seeds, rounds = is_slow and 1 or 3, is_slow and 20 or 60
  for seed = 1, seeds do
    it("never crash, with seed " .. seed, function()
      local script = ("require 'spec.support.random_calls'(%d, %d)"):format(seed, rounds)
      local output, status = support.run_lua(script, device, support.scratch_folder(finally))
      assert.equal(0, status, output:sub(-600))
      local returned, raised = output:match "(%d+) returned, (%d+) raised\n$"
      assert.is_true(math.min(tonumber(returned), tonumber(raised)) > 17 * rounds)
    end)
  end
end)
