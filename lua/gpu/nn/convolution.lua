-- Convolutions. A transposed one is the same three passes, with the input and output exchanged.
local check = require "gpu.nn.check"
local images = require "gpu.nn.images"
local layer = require "gpu.nn.layer"
local tape = require "gpu.autograd.tape"

local internal = require("gpu.native").internal

---@class gpu.nn
local nn = {}

---@class gpu.ConvolutionOptions
---@field stride? gpu.Pair 1
---@field padding? gpu.Pair|"same" 0
---@field dilation? gpu.Pair 1
---@field groups? integer 1
---@field outputPadding? gpu.Pair 0; only for a transposed convolution

---@class gpu.ConvLayerOptions: gpu.ConvolutionOptions, gpu.LayerOptions
---@field bias? boolean true

---@alias gpu.Convolve
---|fun(x: gpu.Tensor, weight: gpu.Tensor, bias?: any, options?: gpu.ConvolutionOptions): gpu.Tensor
---@alias gpu.NewConvolution
---| fun(inputs: integer, outputs: integer, size: gpu.Pair, options?: gpu.ConvLayerOptions): table

local OPTIONS = { "stride", "padding", "dilation", "groups" }
local TRANSPOSED_OPTIONS = { "stride", "padding", "dilation", "groups", "outputPadding" }

local function bias_gradient(g, needs) return needs[3] and g:sum { 1, 3, 4 } or nil end

local convolve = tape.operation(
  function(x, weight, bias, sizes, window)
    return internal.convolution(x, weight, sizes, window, bias), x, weight, window
  end,
  function(g, needs, x, weight, window)
    g = g:contiguous() -- once, for both passes
    return needs[1] and internal.convolutionInputGradient(weight, g, x:size(), window) or nil,
      needs[2] and internal.convolutionWeightGradient(x, g, weight:size(), window) or nil,
      bias_gradient(g, needs)
  end
)

local convolve_transposed = tape.operation(
  function(x, weight, bias, sizes, window)
    return internal.convolutionInputGradient(weight, x, sizes, window, bias), x, weight, window
  end,
  function(g, needs, x, weight, window)
    g = g:contiguous()
    return needs[1] and internal.convolution(g, weight, x:size(), window) or nil,
      needs[2] and internal.convolutionWeightGradient(g, x, weight:size(), window) or nil,
      bias_gradient(g, needs)
  end
)

--- The options, each as a pair, with the window's size and how far that reaches.
---@param options gpu.ConvolutionOptions
---@param size integer[]
---@param axes integer
---@param transposed boolean
---@return table
local function read_window(options, size, axes, transposed)
  local same = options.padding == "same" and not transposed
  local stride = images.pair(options.stride, "option 'stride'", axes, 1)
  local dilation = images.pair(options.dilation, "option 'dilation'", axes, 1)
  local padding = same and {} or images.pair(options.padding, "option 'padding'", axes, 0)
  local extra = images.pair(options.outputPadding, "option 'outputPadding'", axes, 0)
  local reach = {}
  for axis = 1, 2 do
    reach[axis] = (size[axis] - 1.0) * dilation[axis] + 1
    if same then padding[axis] = math.floor((reach[axis] - 1) / 2) end
    if same and stride[axis] > 1 then
      check.fail('padding "same" needs a stride of 1, not %s', images.text(stride, axes))
    end
    if extra[axis] >= math.max(stride[axis], dilation[axis]) then
      check.fail(
        "option 'outputPadding' (%s) must be less than the stride (%s) or the dilation (%s)",
        images.text(extra, axes),
        images.text(stride, axes),
        images.text(dilation, axes)
      )
    end
  end
  local groups = options.groups == nil and 1 or check.count(options.groups, "option 'groups'")
  return {
    stride = stride,
    padding = padding,
    dilation = dilation,
    extra = extra,
    reach = reach,
    same = same,
    groups = groups,
  }
end

---@param count integer
---@param what string
---@param groups integer
local function check_groups(count, what, groups)
  if count % groups ~= 0 then
    check.fail("option 'groups' (%d) must divide the %d %s", groups, count, what)
  end
end

---@return integer # the result's channels
local function match_channels(x, weight, groups, transposed)
  local first, second = weight:size(1), weight:size(2) * groups
  local inputs = transposed and first or second
  if x:size(2) ~= inputs then
    check.fail(
      "the input, %s, has %d channels, but the weight, %s, takes %d%s",
      check.shape(x),
      x:size(2),
      check.shape(weight),
      inputs,
      groups > 1 and (" in %d groups"):format(groups) or ""
    )
  end
  check_groups(first, transposed and "input channels" or "output channels", groups)
  return transposed and second or first
end

---@param input integer[] height and width
---@return integer[] # those of the result
local function output_size(input, window, axes, transposed)
  local output = {}
  for axis = 1, 2 do
    local stride, overhang = window.stride[axis], window.reach[axis] - 2 * window.padding[axis]
    output[axis] = window.same and input[axis]
      or transposed and (input[axis] - 1.0) * stride + overhang + window.extra[axis]
      or math.floor((input[axis] - overhang) / stride) + 1
    if output[axis] < 1 or input[axis] < 1 then
      check.fail(
        "an input of %s, with a padding of %s, is too small for a window that spans %s",
        images.text(input, axes),
        images.text(window.padding, axes),
        images.text(window.reach, axes)
      )
    end
  end
  return output
end

local function check_like_input(tensor, what, x)
  if tensor and (tensor:dtype() ~= x:dtype() or tensor:device() ~= x:device()) then
    local function kind(t)
      local index = t:device().index
      return ("%s on %s"):format(t:dtype(), index and index > 0 and "GPU " .. index or "the CPU")
    end
    check.fail("the input is %s, but %s is %s", kind(x), what, kind(tensor))
  end
end

---@param axes integer
---@param transposed boolean
---@return gpu.Convolve
local function convolution(axes, transposed)
  local operation = transposed and convolve_transposed or convolve
  local names = transposed and TRANSPOSED_OPTIONS or OPTIONS
  local function last_two(sizes) return { axes == 2 and sizes[3] or 1, sizes[axes + 2] } end

  return function(x, weight, bias, options)
    local sizes = images.sizes(x, axes)
    local size = last_two(check.floating(weight, "the weight", axes + 2):size())
    if size[1] == 0 or size[2] == 0 then
      check.fail("the weight, %s, has an empty window", check.shape(weight))
    end
    if type(bias) == "table" then
      check.fail "the third argument is the bias: give nil there, and the options after it"
    end
    local window = read_window(check.options(options, names), size, axes, transposed)
    local channels = match_channels(x, weight, window.groups, transposed)
    check.vector(bias, "the bias", channels)
    local output = output_size(last_two(sizes), window, axes, transposed)

    x, weight, bias = tape.cast(x), tape.cast(weight), tape.cast(bias)
    check_like_input(weight, "the weight", x)
    check_like_input(bias, "the bias", x)
    if axes == 1 then
      x, weight = x:unsqueeze(3), weight:unsqueeze(3)
    end
    local s, p, d = window.stride, window.padding, window.dilation
    local settings = { s[1], s[2], p[1], p[2], d[1], d[2], window.groups }
    local y = operation(x, weight, bias, { sizes[1], channels, output[1], output[2] }, settings)
    return axes == 1 and y:squeeze(3) or y
  end
end

---@param name string
---@param axes integer
---@param transposed boolean
---@return gpu.NewConvolution
local function constructor(name, axes, transposed)
  local apply, names = convolution(axes, transposed), transposed and TRANSPOSED_OPTIONS or OPTIONS
  local make = layer.kind(
    name,
    function(self, x) return apply(x, self.weight, self.bias, self.options) end
  )
  local allowed = { "bias", (table.unpack or unpack)(names) }

  return function(inputs, outputs, size, options)
    inputs, outputs = check.count(inputs, "the inputs"), check.count(outputs, "the outputs")
    if size == nil then check.expected(size, "the size", "a whole number or a list") end
    local sides, given = images.pair(size, "the size", axes, 1), layer.options(options, allowed)
    local groups = read_window(given, sides, axes, transposed).groups
    check_groups(inputs, "inputs", groups)
    check_groups(outputs, "outputs", groups)
    local has_bias, kept = check.boolean(given.bias, "option 'bias'", true), {}
    for _, option in ipairs(names) do
      local value = given[option]
      kept[option] = type(value) == "table" and { value[1], value[2] } or value
    end

    local second = math.floor((transposed and outputs or inputs) / groups)
    local sizes = { transposed and inputs or outputs, second, sides[3 - axes] }
    sizes[axes + 2] = sides[2]
    local bound = 1 / math.sqrt(second * sides[1] * sides[2])
    local weight = layer.uniform(sizes, bound, given)
    local bias = has_bias and layer.uniform({ outputs }, bound, given) or nil
    return make { weight = weight, bias = bias, options = kept }
  end
end

--- Convolves batch × inputs × length with a weight of outputs × inputs/groups × size.
---@type gpu.Convolve
nn.conv1d = convolution(1, false)
--- Convolves batch × inputs × height × width with outputs × inputs/groups × height × width.
---@type gpu.Convolve
nn.conv2d = convolution(2, false)
--- The transpose of `conv1d`, with a weight of inputs × outputs/groups × size.
---@type gpu.Convolve
nn.convTranspose1d = convolution(1, true)
--- The transpose of `conv2d`, with a weight of inputs × outputs/groups × height × width.
---@type gpu.Convolve
nn.convTranspose2d = convolution(2, true)

--- A layer that keeps a weight and a bias for `nn.conv1d`.
---@type gpu.NewConvolution
nn.Conv1d = constructor("Conv1d", 1, false)
--- A layer that keeps a weight and a bias for `nn.conv2d`.
---@type gpu.NewConvolution
nn.Conv2d = constructor("Conv2d", 2, false)
--- A layer that keeps a weight and a bias for `nn.convTranspose1d`.
---@type gpu.NewConvolution
nn.ConvTranspose1d = constructor("ConvTranspose1d", 1, true)
--- A layer that keeps a weight and a bias for `nn.convTranspose2d`.
---@type gpu.NewConvolution
nn.ConvTranspose2d = constructor("ConvTranspose2d", 2, true)

return nn
