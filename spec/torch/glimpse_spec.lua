local support = require "spec.support"
local torch7 = require "spec.torch.support"

torch7.each_device("dpnn's SpatialGlimpse", function(device)
  if not package.searchpath("dpnn", package.path) then
    return pending "dpnn and nnx are not on the Lua path"
  end

  -- dpnn changes nn's own classes, so it gets a process of its own.
  it("gives the CPU's crops and gradients, at every depth and edge", function()
    local source = [[
      require "gpu.torch" require "cunn" require "dpnn"
      local worst = 0
      for _, case in ipairs { { 8, 1 }, { 3, 1 }, { { 4, 3 }, 2 }, { 2, 3 } } do
        local host = nn.SpatialGlimpse(case[1], case[2], 2):float()
        local layer = host:clone():cuda()
        for _, samples in ipairs { 30, 30, 3 } do
          local images = torch.randn(samples, 2, 13, 10):float()
          local locations = torch.FloatTensor(samples, 2):uniform(-1.2, 1.2)
          locations[1]:fill(1) locations[2]:fill(-1) locations[3]:zero()
          local input, ours = { images, locations }, { images:cuda(), locations:cuda() }
          local gradient = host:forward(input):clone():normal()
          local expected = { host.output, unpack(host:backward(input, gradient)) }
          local actual = { layer:forward(ours), unpack(layer:backward(ours, gradient:cuda())) }
          for i = 1, 3 do
            assert(expected[i]:isSize(actual[i]:size()))
            worst = math.max(worst, expected[i]:dist(actual[i]:float()))
          end
          assert(not layer._pad, "dpnn's own loop ran")
        end
      end
      print(worst < 1e-5)
    ]]
    assert.equal("true\n", (support.run_lua(source, device)))
  end)
end)
