-- Calls of gpu.nn, and the same in PyTorch. `m` is the layer, if there is one; the other names are
-- the inputs, given by their sizes. `c` is class numbers with the sizes of x but the last.
local cases = {}

local function call(ours, theirs, inputs)
  cases[#cases + 1] = { ours = ours, theirs = theirs, inputs = inputs }
end

local function layer(our_layer, their_layer, inputs, ours, theirs)
  call(ours or "m(x)", theirs or "m(x)", inputs)
  cases[#cases].our_layer, cases[#cases].their_layer = our_layer, their_layer
end

-- stylua: ignore start
local X = { x = { 3, 5, 7 } }
call("nn.relu(x)", "F.relu(x)", X)
call("nn.gelu(x * 3)", "F.gelu(x * 3)", X)
call("nn.gelu(x * 3, 'tanh')", "F.gelu(x * 3, approximate='tanh')", X)
call("nn.silu(x:transpose(1, 3))", "F.silu(x.transpose(0, 2))", X)
call("nn.leakyRelu(x)", "F.leaky_relu(x)", X)
call("nn.leakyRelu(x, -0.3)", "F.leaky_relu(x, -0.3)", X)
call("nn.softplus(x * 4)", "F.softplus(x * 4)", X)

for _, x in ipairs { { 7 }, { 1, 7 }, { 3, 7 }, { 2, 1, 3, 7 } } do
  call("nn.linear(x, w, b)", "F.linear(x, w, b)", { x = x, w = { 5, 7 }, b = { 5 } })
  call("nn.layerNorm(x, w, b)", "F.layer_norm(x, [7], w, b)", { x = x, w = { 7 }, b = { 7 } })
end
call("nn.linear(x:transpose(2, 3), w:t())", "F.linear(x.mT, w.T)", { x = X.x, w = { 5, 1 } })
call("nn.embedding(c, w)", "F.embedding(c, w)", { x = { 4, 3, 5 }, w = { 5, 3 } })
call("nn.layerNorm(x:transpose(1, 3), nil, b, { epsilon = 0.1 })",
  "F.layer_norm(x.transpose(0, 2), [3], None, b, 0.1)", { x = X.x, b = { 3 } })
call("nn.layerNorm(x)", "F.layer_norm(x, [7])", X)
call("nn.rmsNorm(x, w)", "F.rms_norm(x, [7], w, 1e-5)", { x = X.x, w = { 7 } })
call("nn.rmsNorm(x, nil, { epsilon = 0.5 })", "F.rms_norm(x, [7], None, 0.5)", X)

call("nn.crossEntropy(x, c)", "F.cross_entropy(x.movedim(2, 1), c)", X)
call("nn.crossEntropy(x:t():clone():t(), c:view(-1, 1), { ignore = 2, smoothing = 0.1 })",
  "F.cross_entropy(x, c, ignore_index=1, label_smoothing=0.1)", { x = { 19, 3 } })
call("nn.crossEntropy(x, c, { weight = gpu.range(1, 3):typeAs(x), smoothing = 0.3, ignore = 1 })",
  "F.cross_entropy(x, c, torch.arange(1, 4).to(x), label_smoothing=0.3, ignore_index=0)",
  { x = { 19, 3 } })
call("nn.mse(x, y)", "F.mse_loss(x, y)", { x = X.x, y = X.x })
call("nn.mse(x, y)", "F.mse_loss(x[:, 0], y)", { x = { 5, 1 }, y = { 5 } })
call("nn.binaryCrossEntropy(x * 9, gpu.sigmoid(y))",
  "F.binary_cross_entropy_with_logits(x * 9, y.sigmoid())", { x = X.x, y = X.x })
call("nn.binaryCrossEntropy(x, c:gt(1):view(-1, 1):expandAs(x))",
  "F.binary_cross_entropy_with_logits(x, (c > 0)[:, None].expand_as(x).to(x))", { x = { 9, 2 } })

local IMAGES = { x = { 3, 6, 5, 2 } }
local LAST = "m(x:permute(1, 3, 4, 2):clone():permute(1, 4, 2, 3))"
layer("nn.Linear(7, 2, { bias = false })", "nn.Linear(7, 2, False)", X)
layer("nn.Embedding(7, 2)", "nn.Embedding(7, 2)", X, "m(c)", "m(c)")
layer("nn.LayerNorm(7, { bias = false })", "nn.LayerNorm(7, bias=False)", X)
layer("nn.RMSNorm(7, { epsilon = 0.01 })", "nn.RMSNorm(7, 0.01)", X)
layer("nn.BatchNorm(7)", "nn.BatchNorm1d(7)", { x = { 4, 7 } })
layer("nn.BatchNorm(5, { affine = false })", "nn.BatchNorm1d(5, affine=False)", X)
layer("nn.BatchNorm(6, { momentum = 0.3, epsilon = 0.1 })", "nn.BatchNorm2d(6, 0.1, 0.3)", IMAGES)
layer("nn.BatchNorm(6)", "nn.BatchNorm2d(6)", IMAGES, LAST)
layer("nn.BatchNorm(6)", "nn.BatchNorm2d(6)", IMAGES, "m(x:narrow(3, 2, 3))", "m(x[:, :, 1:4])")
layer("nn.training(nn.BatchNorm(6), false)", "nn.BatchNorm2d(6).eval()", IMAGES)
layer("nn.training(nn.BatchNorm(6), false)", "nn.BatchNorm2d(6).eval()", IMAGES, LAST)
layer("nn.GroupNorm(2, 6)", "nn.GroupNorm(2, 6)", IMAGES)
layer("nn.GroupNorm(6, 6, { affine = false })", "nn.GroupNorm(6, 6, affine=False)", IMAGES, LAST)
layer("nn.GroupNorm(2, 6)", "nn.GroupNorm(2, 6)", { x = { 4, 6 } })
layer("nn.Sequential { nn.Linear(7, 4), nn.silu, nn.Sequential { nn.BatchNorm(5) } }",
  "nn.Sequential(nn.Linear(7, 4), nn.SiLU(), nn.Sequential(nn.BatchNorm1d(5)))", X)

layer("nn.LSTM(7, 4)", "nn.LSTM(7, 4)", X, "(m(x))", "m(x)[0]")
layer("nn.GRU(7, 4)", "nn.GRU(7, 4)", X, "(m(x))", "m(x)[0]")
layer("nn.LSTM(7, 2, { layers = 2, bidirectional = true, batchFirst = true })",
  "nn.LSTM(7, 2, 2, bidirectional=True, batch_first=True)",
  { x = X.x, h = { 4, 3, 2 }, s = { 4, 3, 2 } }, "joined(m(x, h, s))", "joined(m(x, (h, s)))")
layer("nn.GRU(7, 3, { layers = 3, bias = false })", "nn.GRU(7, 3, 3, False)",
  { x = { 4, 7 }, h = { 3, 3 } }, "joined(m(x, h))", "joined(m(x, h))")
-- stylua: ignore end

local gpu = require "gpu"
local nn = require "gpu.nn"
local support = require "spec.support"

local function evaluate(expression, names)
  names = setmetatable({ gpu = gpu, nn = nn }, { __index = names })
  function names.joined(...)
    local parts = { ... }
    for i, part in ipairs(parts) do
      parts[i] = part:reshape(-1)
    end
    return gpu.cat(parts, 1)
  end
  local chunk = assert(support.load("return " .. expression, expression, "t", names))
  return (setfenv and setfenv(chunk, names) or chunk)() -- luacheck: ignore 113
end

-- Gives the case's inputs and layer, with random values, and its call as a function of those.
local function instantiate(case, seed, dtype)
  gpu.manualSeed(seed)
  local values = { m = case.our_layer and evaluate(case.our_layer) }
  for name, sizes in pairs(case.inputs) do
    values[name] = gpu.empty(sizes)
  end
  for _, tensor in ipairs((require("gpu.tree").leaves(values))) do
    if tensor:dtype() == "float32" then tensor:normal() end
  end
  for name, tensor in pairs(nn.state(values)) do
    if name:find "running_var" then tensor:abs():add(0.5) end
  end
  local sizes = values.x:size()
  local classes = table.remove(sizes)
  values.c = gpu.empty(#sizes > 0 and sizes or { 1 }, { dtype = "int64" }):random(classes)
  return nn.to(values, dtype), function(given) return evaluate(case.ours, given) end
end

return { list = cases, instantiate = instantiate }
