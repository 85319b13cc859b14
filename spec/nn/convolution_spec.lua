local gpu = require "gpu"
local images = require "spec.nn.images"
local nn = require "gpu.nn"
local pytorch = require "spec.support.pytorch"
local support = require "spec.support"

-- The function, the sizes of the input and the weight, the length of the bias, and the options.
local CASES = {
  { "conv2d", { 2, 3, 7, 6 }, { 4, 3, 3, 3 }, 4, {} },
  {
    "conv2d",
    { 1, 4, 9, 8 },
    { 6, 2, 2, 3 },
    6,
    { stride = { 2, 3 }, padding = { 0, 2 }, dilation = { 2, 1 }, groups = 2 },
  },
  { "conv2d", { 3, 5, 6, 5 }, { 10, 1, 3, 2 }, false, { padding = 4, dilation = 3, groups = 5 } },
  { "conv2d", { 2, 3, 5, 6 }, { 2, 3, 4, 3 }, 2, { padding = "same", dilation = { 1, 2 } } },
  { "conv2d", { 2, 5, 3, 4 }, { 3, 5, 1, 1 }, 3, {} },
  { "conv2d", { 2, 1, 3, 3 }, { 1, 1, 3, 3 }, 1, { stride = 5 } },
  { "conv1d", { 2, 4, 17 }, { 6, 2, 5 }, 6, { stride = 2, padding = 3, dilation = 2, groups = 2 } },
  { "conv1d", { 1, 1, 6 }, { 1, 1, 6 }, false, { padding = "same" } },
  { "convTranspose2d", { 2, 3, 4, 5 }, { 3, 2, 3, 2 }, 2, {} },
  {
    "convTranspose2d",
    { 2, 4, 3, 4 },
    { 4, 3, 4, 3 },
    6,
    { stride = { 2, 3 }, padding = { 1, 2 }, outputPadding = { 1, 2 }, groups = 2 },
  },
  {
    "convTranspose2d",
    { 1, 2, 3, 3 },
    { 2, 2, 2, 2 },
    false,
    { dilation = 3, outputPadding = 2, padding = 1 },
  },
  { "convTranspose2d", { 2, 3, 2, 3 }, { 3, 4, 1, 1 }, 4, { stride = 3 } },
  {
    "convTranspose1d",
    { 2, 3, 5 },
    { 3, 2, 4 },
    2,
    { stride = 3, padding = 2, outputPadding = 1 },
  },
}

local PYTORCH = {
  conv1d = "conv1d",
  conv2d = "conv2d",
  convTranspose1d = "conv_transpose1d",
  convTranspose2d = "conv_transpose2d",
}

local calls = {}
for i, case in ipairs(CASES) do
  local name, options = case[1], case[5]
  calls[i] = {
    sizes = { case[2], case[3], case[4] and { case[4] } or nil },
    ours = function(x, weight, bias) return nn[name](x, weight, bias, options) end,
    theirs = ("F.%s(*a, %s)"):format(PYTORCH[name], images.keywords(options)),
  }
end

support.each_device("convolution", function(device)
  before_each(function() gpu.manualSeed(1) end)

  images.check_calls(calls)
  pytorch.it("agrees with PyTorch", function() images.compare_with_pytorch(calls, finally) end)

  it("gives values worked out by hand", function()
    local x, w = gpu.tensor { { { 1, 2, 3, 4 } } }, gpu.tensor { { { 1, 10 } } }
    support.same({ { { 21.5, 32.5, 43.5 } } }, nn.conv1d(x, w, gpu.tensor { 0.5 }))
    support.same({ { { 21, 32, 43, 4 } } }, nn.conv1d(x, w, nil, { padding = "same" }))
    support.same(
      { { { 20, 42 } } },
      nn.conv1d(x, w, nil, { padding = 1, stride = 2, dilation = 2 })
    )
    support.same({ { { 1, 12, 23, 34, 40 } } }, nn.convTranspose1d(x, w))
    support.same(
      { { { 10, 0, 2, 20, 0, 3, 30, 0, 4, 40 } } },
      nn.convTranspose1d(x, w, nil, { stride = 3, padding = 1, outputPadding = 1 })
    )
  end)

  it("takes an empty batch", function()
    local layer = nn.Conv2d(2, 3, 3)
    local grads, _, y = gpu.grad(function(model)
      local result = model(gpu.zeros(0, 2, 5, 5))
      return model.bias:sum() + result:sum(), result
    end)(layer)
    assert.is_true(y:isSize { 0, 3, 3, 3 })
    support.same(gpu.zeros(3, 2, 3, 3), grads.weight)
    support.same({ 1, 1, 1 }, grads.bias)
  end)

  it("runs in 16 bits under autocast, with float32 gradients", function()
    local layer, x = nn.Conv2d(8, 16, 3, { padding = 1 }), gpu.randn(4, 8, 6, 6)
    local exact = gpu.grad(function(model) return gpu.pow(model(x), 2):sum() end)(layer)
    local grads = gpu.grad(function(model)
      local y = gpu.autocast("bfloat16", function() return model(x) end)
      assert.equal("bfloat16", y:dtype())
      return gpu.pow(y:float(), 2):sum()
    end)(layer)
    for name, expected in pairs(exact) do
      assert.equal("float32", grads[name]:dtype())
      assert.is_true((grads[name] - expected):norm() < 0.02 * expected:norm())
    end
  end)

  it("has layers with PyTorch's shapes and initial weights", function()
    local options = { groups = 2, stride = { 2, 1 } }
    local layer, x = nn.Conv2d(16, 32, { 3, 5 }, options), gpu.randn(1, 16, 7, 7)
    local expected = nn.conv2d(x, layer.weight, layer.bias, options)
    options.stride[1] = 1 -- the layer has its own copy
    support.same(expected, layer(x))
    local transposed = nn.ConvTranspose2d(32, 16, { 3, 5 }, { groups = 2, bias = false })
    for _, weight in ipairs { layer.weight, transposed.weight } do
      assert.is_true(weight:isSize { 32, 8, 3, 5 })
      support.same(1, gpu.abs(weight):max() * math.sqrt(8 * 15), 0.01)
    end
    assert.is_nil(transposed.bias)
    local line = nn.ConvTranspose1d(2, 3, 4, { dtype = "float64" })
    assert.is_true(line.weight:isSize { 2, 3, 4 } and line.bias:isSize { 3 })
    assert.is_true(
      nn.Conv1d(3, 1, 2, { dtype = "float64" })(line(gpu.ones(1, 2, 5):double())):isSize { 1, 1, 7 }
    )
  end)

  it("names what is wrong", function()
    local x, w = gpu.zeros(2, 4, 5, 5), gpu.zeros(6, 4, 3, 3)
    for cause, arguments in pairs {
      ["batch x channels x height x width, but is 4x5x5. x:unsqueeze(1)"] = { x[1], w },
      ["the input must have a floating dtype, not uint8"] = { x:byte(), w },
      ["the weight must have 4 dimensions, but is 4x3x3"] = { x, w[1] },
      ["the weight, 6x4x0x3, has an empty window"] = { x, gpu.zeros(6, 4, 0, 3) },
      ["but the weight is float64"] = { x, w:double() },
      ["has 4 channels, but the weight, 6x4x3x3, takes 8 in 2 groups"] = {
        x,
        w,
        nil,
        { groups = 2 },
      },
      ["(4) must divide the 6 output channels"] = { x, gpu.zeros(6, 1, 3, 3), nil, { groups = 4 } },
      ["the bias must be a vector of 6, but is 4"] = { x, w, gpu.zeros(4) },
      ["the third argument is the bias"] = { x, w, { stride = 2 } },
      ['no option "outputPadding"'] = { x, w, nil, { outputPadding = 1 } },
      ["'stride' must be a whole number from 1 up, not 0"] = { x, w, nil, { stride = { 1, 0 } } },
      ["'padding' must be a whole number from 0 up, not 1.5"] = { x, w, nil, { padding = 1.5 } },
      ["'padding' must be at most 2^29"] = { x, w, nil, { padding = 2 ^ 40 } },
      ["a list of 2, but has 4 entries"] = { x, w, nil, { padding = { 1, 1, 1, 1 } } },
      ['"same" needs a stride of 1, not 2x2'] = { x, w, nil, { padding = "same", stride = 2 } },
      ["5x5, with a padding of 0x0, is too small for a window that spans 7x7"] = {
        x,
        w,
        nil,
        { dilation = 3 },
      },
    } do
      support.fails(function() nn.conv2d(support.unpack(arguments, 1, 4)) end, "nn.conv2d: ", cause)
    end
    support.fails(function() nn.convTranspose2d(x, w) end, "has 4 channels", "takes 6")
    support.fails(
      function() nn.ConvTranspose2d(1, 1, 3, { outputPadding = 1 }) end,
      "less than the stride"
    )
    support.fails(function() nn.Conv2d(3, 4, 3, { groups = 2 }) end, "nn.Conv2d: ", "the 3 inputs")
    support.fails(function() nn.Conv2d(3, 4) end, "the size must be")
    support.fails(function() nn.Conv2d(3, 4, 3)(x) end, "nn.Conv2d: ", "has 4 channels")
    if device.kind ~= "cpu" then
      support.fails(function() nn.conv2d(x, w:to "cpu") end, "on the CPU")
    end
  end)
end)
