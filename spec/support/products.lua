-- What the specs of the product's accuracy and of its kernels share.
local assert = require "luassert"
local gpu = require "gpu"

local NAN = 0 / 0

local products = {}

-- On Hopper these take each float32 kernel, whole and with split-k.
products.shapes = {
  { 33, 47, 29 }, -- sliced
  { 20, 24, 20000 },
  { 400, 501, 60 }, -- tiled
  { 400, 500, 60 }, -- lean
  { 60, 68, 900 },
  { 3, 1000, 1200 }, -- gemv
  { 5, 1801, 2050 }, -- thin
  { 1200, 5, 4000 },
  { 7, 300, 30000 },
  { 21, 4100, 2050 }, -- wide
  { 4100, 24, 2048 },
  { 100, 4096, 2048 },
  { 500, 510, 520 },
  { 3001, 1500, 40 },
  { 130, 250, 30001 },
  { 9001, 702, 41 }, -- shallow
  { 2048, 2048, 1024 }, -- split
  { 1409, 1535, 2027 },
  { 770, 900, 12001 },
  { 1, 4096, 8192 }, -- cuBLAS
}

function products.label(a, b, note)
  local shape = ("%d×%d×%d"):format(a:size(a:dim() - 1), b:size(b:dim()), a:size(a:dim()))
  return ("%s %s by %s, %s"):format(a:dtype(), shape, gpu.matmulKernel(a, b), note or "")
end

function products.assert_identical(expected, actual, message)
  assert.equal(0, gpu.ne(expected, actual):max(), message)
end

-- Multiplies into NaN, and checks that nothing around the result is touched.
function products.multiply(a, b, margin)
  local m, n = a:size(1), b:size(2)
  margin = margin or 8
  local frame = gpu.empty(m + 2, n + 2 * margin, { dtype = a:dtype() }):fill(7)
  local inside = frame:narrow(1, 2, m):narrow(2, margin + 1, n):fill(NAN)
  local c = gpu.matmul(a, b, { out = inside }):clone()
  inside:fill(7)
  assert.equal(0, gpu.ne(frame, 7):max(), products.label(a, b, "wrote outside its result"))
  return c
end

function products.integers(rows, columns, most)
  return gpu.rand(rows, columns):mul(2 * most + 1):floor():add(-most):clamp(-most, most)
end

function products.exactly(a, b) return (a:to "float64" * b:to "float64"):to(a:dtype()) end

return products
