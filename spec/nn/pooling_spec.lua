local gpu = require "gpu"
local images = require "spec.nn.images"
local nn = require "gpu.nn"
local pytorch = require "spec.support.pytorch"
local support = require "spec.support"

local calls = {}
local function add(sizes, ours, theirs, ...)
  calls[#calls + 1] = { sizes = { sizes }, ours = ours, theirs = theirs:format(...) }
end

local function add_pooling(name, theirs, sizes, size, options)
  local function ours(x) return nn[name](x, size, options) end
  add(sizes, ours, "F.%s(*a, %s, %s)", theirs, images.literal(size), images.keywords(options or {}))
end

for _, case in ipairs {
  { { 2, 3, 7, 6 }, 2, {} },
  { { 1, 2, 9, 8 }, 3, { stride = 2, padding = 1 } },
  { { 2, 1, 8, 11 }, { 3, 4 }, { stride = { 2, 3 }, padding = { 1, 0 }, ceil = true } },
  { { 1, 2, 5, 5 }, 2, { padding = 1, ceil = true } },
  { { 1, 1, 7, 9 }, { 1, 2 }, { stride = 4, ceil = true } },
  { { 1, 2, 4, 3 }, 5, { stride = 1, padding = 2 } },
  { { 3, 1, 2, 2 }, 3, { ceil = true } },
  { { 3, 7, 4, 5 }, { 4, 5 }, {} },
} do
  add_pooling("maxPool2d", "max_pool2d", support.unpack(case))
  add_pooling("avgPool2d", "avg_pool2d", support.unpack(case))
end
for _, ceil in ipairs { false, true } do
  local dilated = { stride = { 2, 1 }, padding = 1, dilation = { 2, 3 }, ceil = ceil }
  add_pooling("maxPool2d", "max_pool2d", { 2, 2, 8, 9 }, 3, dilated)
  local unpadded = { stride = 2, padding = { 1, 2 }, ceil = ceil, countPadding = false }
  add_pooling("avgPool2d", "avg_pool2d", { 1, 2, 8, 7 }, { 3, 4 }, unpadded)
end
for _, case in ipairs { { 7, 10, { 3, 4 } }, { 5, 3, 1 }, { 3, 1, { 8, 3 } }, { 6, 5, 5 } } do
  local sizes, size = { 2, 2, case[1], case[2] }, case[3]
  add_pooling("adaptiveMaxPool2d", "adaptive_max_pool2d", sizes, size)
  add_pooling("adaptiveAvgPool2d", "adaptive_avg_pool2d", sizes, size)
  for keywords, settings in pairs {
    ["mode='nearest'"] = {},
    ["mode='bilinear'"] = { "bilinear" },
    ["mode='bilinear', align_corners=True"] = { "bilinear", { alignCorners = true } },
  } do
    local function ours(x) return nn.interpolate(x, size, settings[1], settings[2]) end
    add(sizes, ours, "F.interpolate(*a, %s, %s)", images.literal(size), keywords)
  end
end
add({ 2, 2, 5, 7 }, function(x)
  local y, indices = nn.maxPool2d(x, 2, { indices = true })
  return nn.maxUnpool2d(y, indices, { 5, 7 })
end, "F.max_unpool2d(*F.max_pool2d(*a, 2, return_indices=True), 2, output_size=(5, 7))")
for _, factor in ipairs { 1, 2, { 3, 1 }, 1.5, { 0.5, 2.75 }, { 7, 0.25 } } do
  for _, mode in ipairs { "nearest", "bilinear" } do
    local function ours(x) return nn.upsample(x, factor, mode) end
    add({ 2, 2, 5, 7 }, ours, "F.interpolate(*a, None, %s, '%s')", images.literal(factor), mode)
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
    for first, values in ipairs { { 3, 1, 3 }, { 1, 0 / 0, 9 } } do
      local largest, index = nn.adaptiveMaxPool2d(row(values), 1, { indices = true })
      support.same(row { values[first] }, largest)
      assert.equal(first, index:item())
    end
    support.same(row { 1, inf, 2 }, nn.upsample(row { 1, inf, 2 }, 1, "bilinear"))
  end)

  it("give each maximum's position in its plane, and put it back there", function()
    local x = gpu.tensor { { { { 1, 9, 2 }, { 4, 3, 8 } }, { { 7, 0, 0 }, { 0, 0, 5 } } } }
    local y, indices = nn.maxPool2d(x, 2, { stride = 1, indices = true })
    assert.equal("int64", indices:dtype())
    assert.same({ 2, 2, 1, 6 }, indices:view(-1):totable())
    local restored = nn.maxUnpool2d(y, indices, { 2, 3 })
    assert.same({ 0, 9, 0, 0, 0, 0, 7, 0, 0, 0, 0, 5 }, restored:view(-1):totable())
    local _, adapted = nn.adaptiveMaxPool2d(x, { 2, 1 }, { indices = true })
    assert.same({ 2, 6, 1, 6 }, adapted:view(-1):totable())

    local over_both = { padding = { 0, 1 }, dilation = 3, indices = true }
    y, indices = nn.maxPool2d(row { 1, 2 }, { 1, 2 }, over_both)
    assert.same({ -math.huge, 0 }, { y:item(), indices:item() })
  end)

  it("take an empty batch", function()
    assert.is_true(nn.maxPool2d(gpu.zeros(0, 2, 4, 4), 2):isSize { 0, 2, 2, 2 })
    assert.is_true(nn.maxPool2d(gpu.zeros(0, 2, 4, 4), 4):isSize { 0, 2, 1, 1 })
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
      ["the window is 1073741825x3"] = { nn.maxPool2d, x, 3, { dilation = { 2 ^ 29, 1 } } },
      ["nn.adaptiveAvgPool2d: the size must"] = { nn.adaptiveAvgPool2d, x, 0 },
      ["but the indices are 2x4x4"] = { nn.maxUnpool2d, x, x[1]:long(), 8 },
      ["the factor must be a number above 0"] = { nn.upsample, x, -2 },
      ["the result is 0x0"] = { nn.upsample, x, 0.1 },
      ['"nearest" or "bilinear", not "bicubic"'] = { nn.upsample, x, 2, "bicubic" },
    } do
      support.fails(function() call[1](support.unpack(call, 2, 4)) end, cause)
    end
  end)
end)
