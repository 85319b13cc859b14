-- Times nn.attention beside PyTorch's scaled_dot_product_attention, both as replayed graphs.
local ask_python = require "bench.python"
local gpu = require "gpu"
local measure = require "bench.measure"
local nn = require "gpu.nn"

-- Batch, heads, key heads, queries, keys and size. Attention is causal, or has a mask of padding.
local SHAPES = {
  { 8, 12, 12, 1024, 1024, 64 },
  { 16, 12, 12, 512, 512, 64, padded = true },
  { 2, 16, 16, 4096, 4096, 128 },
  { 12, 4, 4, 64, 64, 32 },
  { 1, 12, 12, 1, 1024, 64 },
  { 16, 12, 12, 1, 4096, 64 },
  { 1, 32, 8, 1, 32768, 128 },
}
local CALLS_IN_A_GRAPH = 3

local function seconds_of(call)
  call()
  -- A graph drops the work whose results nobody keeps.
  local graph = gpu.capture(function()
    local results = {}
    for i = 1, CALLS_IN_A_GRAPH do
      results[i] = call()
    end
    return results
  end)
  assert(graph:info().launches >= CALLS_IN_A_GRAPH)
  local seconds = measure.per_call(graph, 1) / CALLS_IN_A_GRAPH
  graph:free()
  return seconds
end

local function time_row(row)
  local batch, heads, key_heads, queries, keys, size = unpack(row.shape)
  local function drawn(count, length)
    return gpu.randn(batch, count, length, size, { dtype = row.dtype })
  end
  local inputs, g =
    { drawn(heads, queries), drawn(key_heads, keys), drawn(key_heads, keys) }, drawn(heads, queries)
  local mask = row.padded and gpu.rand(batch, 1, 1, keys):lt(0.9) or nil
  local function forward(x)
    return nn.attention(x[1], x[2], x[3], { causal = not mask, mask = mask })
  end
  -- Hands g to the backward pass without the cost of a loss.
  local zero = gpu.zeros(1)
  local seeded = gpu.customGradient(function() return zero:clone() end, function() return g end)
  local gradient = gpu.grad(function(x) return seeded(forward(x)) end)
  return seconds_of(function() return (row.backward and gradient or forward)(inputs) end)
end

local device, rows = gpu.use(1), {}
for _, dtype in ipairs { "bfloat16", "float32" } do
  for _, shape in ipairs(SHAPES) do
    for passes = 1, shape[4] > 1 and 2 or 1 do
      rows[#rows + 1] =
        { shape = { unpack(shape) }, dtype = dtype, backward = passes == 2, padded = shape.padded }
    end
  end
end

local theirs = ask_python("attention", { rows = rows, calls = CALLS_IN_A_GRAPH })
print(device.name)
print "| batch, heads, key heads, queries, keys, size | dtype | passes | µs | PyTorch µs | ratio |"
print "| --- | --- | --- | --- | --- | --- |"
for i, row in ipairs(rows) do
  local ours = time_row(row)
  print(
    ("| %s | %s | %s | %.1f | %.1f | %.2f |"):format(
      table.concat(row.shape, ", ") .. (row.padded and ", padded" or ""),
      row.dtype,
      row.backward and "both" or "forward",
      ours * 1e6,
      theirs[i] * 1e6,
      theirs[i] / ours
    )
  )
  collectgarbage()
end
