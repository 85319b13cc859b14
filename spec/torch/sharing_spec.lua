local gpu = require "gpu"
local internal = require("gpu.native").internal
local support = require "spec.support"

-- What Torch7's threads rely on, as far as one state can show it without Torch7.
support.each_device("a shared tensor", function(device)
  local key = 2 ^ 50 + 1

  before_each(function() gpu.trim() end)

  it("gives its replicas its elements at once, and its sizes at an exchange", function()
    local x, ours, theirs = gpu.range(1, 2), internal.openShare(key), internal.openShare(key)
    internal.exchangeShare(ours, x)
    local replica = internal.replicaOfShare(theirs):mul(2)
    assert.same({ 2, 4 }, x:totable())
    replica:resize(2, 1000):fill(7)
    internal.exchangeShare(theirs, replica)
    assert.same({ 2 }, x:size())
    internal.exchangeShare(ours, x)
    assert.same({ { 2, 1000 }, 14000 }, { x:size(), x:sum() })
  end)

  it("is kept for a receiver after its sender has dropped it, and no longer", function()
    local before = gpu.memory(device).used
    local function send() internal.keepShare(internal.openShare(key), gpu.ones(1000)) end
    local function receive()
      local share = internal.openShare(key)
      local total = internal.replicaOfShare(share):sum()
      internal.dropShare(share)
      return total
    end
    send()
    gpu.trim()
    assert.equal(1000, receive())
    gpu.trim()
    assert.equal(before, gpu.memory(device).used)
    assert.is_true(internal.replicaOfShare(internal.openShare(key)):isFreed())
  end)
end)
