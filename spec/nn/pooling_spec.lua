local gpu = require "gpu"
local images = require "spec.nn.images"
local nn = require "gpu.nn"
local pytorch = require "spec.support.pytorch"
local support = require "spec.support"

local calls = {}
for _, case in ipairs {
  { { 2, 3, 7, 6 }, 2, {} },
  { { 1, 2, 9, 8 }, 3, { stride = 2, padding = 1 } },
  { { 2, 1, 8, 11 }, { 3, 4 }, { stride = { 2, 3 }, padding = { 1, 0 }, ceil = true } },
  { { 1, 2, 5, 5 }, 2, { padding = 1, ceil = true } },
  { { 1, 1, 7, 9 }, { 1, 2 }, { stride = 4, ceil = true } },
  { { 1, 2, 4, 3 }, 5, { stride = 1, padding = 2 } },
  { { 3, 1, 2, 2 }, 3, { ceil = true } },
} do
  local size, options = case[2], case[3]
  for name, theirs in pairs { maxPool2d = "max_pool2d", avgPool2d = "avg_pool2d" } do
    calls[#calls + 1] = {
      sizes = { case[1] },
      ours = function(x) return nn[name](x, size, options) end,
      theirs = ("F.%s(*a, %s, %s)"):format(theirs, images.literal(size), images.keywords(options)),
    }
  end
end
for _, factor in ipairs { 1, 2, { 3, 1 }, 1.5, { 0.5, 2.75 }, { 7, 0.25 } } do
  for _, mode in ipairs { "nearest", "bilinear" } do
    calls[#calls + 1] = {
      sizes = { { 2, 2, 5, 7 } },
      ours = function(x) return nn.upsample(x, factor, mode) end,
      theirs = ("F.interpolate(*a, scale_factor=%s, mode='%s')"):format(
        images.literal(factor),
        mode
      ),
    }
  end
end

local function row(values) return gpu.tensor { { { values } } } end

support.each_device("pooling and upsampling", function()
  before_each(function() gpu.manualSeed(1) end)

  images.check_calls(calls)
  pytorch.it("agrees with PyTorch", function() images.compare_with_pytorch(calls, finally) end)

  it("give values worked out by hand", function()
    local x, size = row { 4, -8, 2, 6, 10 }, { 1, 3 }
    local options = { padding = { 0, 1 }, stride = 2 }
    support.same(row { 4, 6, 10 }, nn.maxPool2d(x, size, options))
    support.same(row { -4 / 3, 0, 16 / 3 }, nn.avgPool2d(x, size, options))
    support.same(row { -2 / 3, 8 }, nn.avgPool2d(x, size, { ceil = true }))
    support.same(row { 4, 4, -8, 2, 2, 6, 10 }, nn.upsample(x, { 1, 1.5 }))
    support.same(row { 4, 1, -5, -8 }, nn.upsample(row { 4, -8 }, { 1, 2 }, "bilinear"))
  end)

  it("place every pixel exactly, whatever the factor", function()
    local x = gpu.range(1, 300):view(1, 1, 1, -1)
    for _, factor in ipairs { 41, 49, 107 } do
      local copies = nn.upsample(x, { 1, factor }):view(300, factor)
      assert.is_true(copies:equal(x:view(300, 1):expand(300, factor)))
    end
    assert.equal(690, nn.upsample(x, { 1, 2.3 }):size(4))
    assert.equal(100, nn.upsample(x, { 1, 1 / 3 }):size(4))
  end)

  it("pass NaN on, and send a tie's gradient to the first", function()
    local inf = math.huge
    local grad, _, y = gpu.grad(function(x)
      local pooled = nn.maxPool2d(x, { 1, 2 })
      return pooled:sum(), pooled
    end)(row { 3, 3, -inf, -inf, 0 / 0, 9, 1, 0 / 0 })
    support.same(row { 3, -inf, 0 / 0, 0 / 0 }, y)
    support.same(row { 1, 0, 1, 0, 1, 0, 0, 1 }, grad)
    support.same(row { 1, inf, 2 }, nn.upsample(row { 1, inf, 2 }, 1, "bilinear"))
  end)

  it("take an empty batch", function()
    assert.is_true(nn.maxPool2d(gpu.zeros(0, 2, 4, 4), 2):isSize { 0, 2, 2, 2 })
    assert.is_true(nn.upsample(gpu.zeros(0, 2, 4, 4), 2):isSize { 0, 2, 8, 8 })
  end)

  it("name what is wrong", function()
    local x = gpu.zeros(1, 2, 4, 4)
    for cause, call in pairs {
      ["nn.maxPool2d: the input must be batch x channels"] = { nn.maxPool2d, x[1], 2 },
      ["floating dtype, not int64"] = { nn.avgPool2d, x:long(), 2 },
      ["the size must be a whole number or a list, not nil"] = { nn.maxPool2d, x },
      ["the options must be a table, not 2"] = { nn.maxPool2d, x, 2, 2 },
      ["(2x2) must be at most half the size (3x3)"] = { nn.maxPool2d, x, 3, { padding = 2 } },
      ["is too small for a window of 5x2"] = { nn.avgPool2d, x, { 5, 2 } },
      ["'ceil' must be true or false"] = { nn.avgPool2d, x, 2, { ceil = 1 } },
      ["an image is 0x4"] = { nn.maxPool2d, gpu.zeros(1, 1, 0, 4), 2, { padding = 1 } },
      ["the factor must be a number above 0"] = { nn.upsample, x, -2 },
      ["the result is 0x0"] = { nn.upsample, x, 0.1 },
      ['"nearest" or "bilinear", not "bicubic"'] = { nn.upsample, x, 2, "bicubic" },
    } do
      support.fails(function() call[1](support.unpack(call, 2, 4)) end, cause)
    end
  end)
end)
