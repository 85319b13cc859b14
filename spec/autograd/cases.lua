-- Expressions whose gradients are checked, each with the sizes of its inputs a, b and c. Inputs lie
-- between -1 and 1, or with `positive` between 0.5 and 2. `t(x)` is a temporary copy of x, `out` an
-- empty result, and `mask` a 2x3 mask; `long {...}` makes indices.
local cases = {}

local function add(sizes, expressions, positive)
  for line in expressions:gmatch "[^\n;]+" do
    local expression = line:match "^%s*(.-)%s*$"
    if expression ~= "" then
      cases[#cases + 1] = { expression, sizes = sizes, positive = positive }
    end
  end
end

local M = { 2, 3 }

for name in
  ([[neg abs relu exp expm1 log1p sigmoid erf sin cos tan asin acos atan sinh cosh tanh
  frac sign floor ceil round trunc softmax logSoftmax gelu geluTanh silu softplus]]):gmatch "%w+"
do
  add({ M }, ("gpu.F(a); t(a):F(); out:F(a)"):gsub("F", name) .. "")
end
for name in ("cinv sqrt rsqrt log"):gmatch "%w+" do
  add({ M }, ("gpu.F(a); t(a):F()"):gsub("F", name) .. "", true)
end
for name in
  ([[add csub mul cmul div cdiv pow cpow fmod cfmod mod cmod remainder cremainder atan2 cmax
  cmin lshift rshift clshift crshift sigmoidGradient tanhGradient]]):gmatch "%w+"
do
  local function spelt(text) return (text:gsub("F", name)) end
  add({ M, M }, spelt "gpu.F(a, b); t(a):F(b); t(b):F(a, b)", true)
  add({ { 2, 1 }, { 1, 3 } }, spelt "gpu.F(a, b)", true)
  add({ { 3, 1 }, { 1, 3 } }, spelt "t(a):F(b)", true)
  add({ M, { 6 } }, spelt "gpu.F(a, b:view(2, 3):t():contiguous():view(6))", true)
  add({ M, { 1 } }, spelt "gpu.F(a, b)", true)
  if not name:find "Gradient" then add({ M }, spelt "gpu.F(a, 0.7)", true) end
end

add(
  { M, { 3 } },
  "a + b; b - a; a / b; a % b; a ^ b; -a + b; 2 - a + b; 2 / a + b; 2 ^ a * b; 3 * a * 2 + b",
  true
)
add(
  { M },
  [[
  a ^ 2; a ^ 3; a ^ 1; a ^ 0; gpu.mul(a, a); a + a; t(a):mul(mask); mask + a; t(a):fill(2) + a
  gpu.clamp(a, -0.4, 0.5); gpu.clamp(a, nil, 0.5); t(a):clamp(-0.4); t(a):zero():add(a)
  gpu.maskedFill(a, mask, 2); gpu.where(mask, a, 2); gpu.where(mask, 2, a); t(a):lt(a, 0) + a]]
)
add(
  { M, M, { 3 } },
  [[
  gpu.add(a, 2, b) + c; t(a):csub(3, b) + c; gpu.addcmul(a, 2, b, c); t(a):addcmul(b, c)
  gpu.addcdiv(a, 2, b, c); gpu.lerp(a, b, 0.3) + c; gpu.where(mask, a, b + c)]],
  true
)
add(
  { M, M, { 1 } },
  [[
  t(a):add(c, b); gpu.csub(a, c, b); out:add(a, c, b); t(a):addcmul(c, a, b); t(a):addcdiv(c, a, b)
  gpu.lerp(a, b, c); a * c + b; c * a + b; t(a):fill(c) + b; gpu.maskedFill(a, mask, c) + b
  gpu.leakyRelu(a - b, c); gpu.leakyRelu(a - b, 0.1) + c
  gpu.clamp(a, c, 1.7) + b; gpu.clamp(a, 0.6, c) + b
  gpu.full(c, { 2, 3 }, { dtype = "float64" }) + a + b
  t(a):indexFill(2, long { 1, 3 }, c) + b; set(t(a), mask, c) + b
  gpu.pad(a + b, { { 1, 0 } }, c)]],
  true
)

-- Copies and views
add(
  { { 4, 6 } },
  [[
  a:clone(); a:t():contiguous(); a:t():reshape(2, 12); out:reshape(a, 24); a:to "float64"
  a:double()
  a:cpu(); a:typeAs(a); gpu.zeros(3, 4, 6):double():copy(a); t(a):view(6, 4):t():copy(a)
  a:narrow(2, 2, 3); a:select(2, 2); a:sub(2, 3, 2, 5); a:transpose(1, 2); a:view(2, 12); a[2]
  a[2][3]
  a[{ 2, 3 }]; a[{ {}, { 1, -1, 2 } }]; a:unfold(2, 3, 1); a:unfold(1, 2, 1):unfold(2, 3, 2)
  a:expand(2, -1, -1); a[1]:expandAs(a); a:view(2, 2, 6):permute(3, 1, 2); a:unsqueeze(2):squeeze()
  a:sub(1, 1, 2, 2):squeeze(); a:storage(); a.new():set(a, 2, { 3, 3 }, { 2, 3 }); t(a):resize(2, 5)
  a:viewAs(a:t()); t(a):resizeAs(a[1]); a:split(4, 2)[2]; gpu.cat(a:chunk(3, 2), 1)
  a:chunk(3, 2)[3] + a:chunk(3, 2)[1]; a:chunk(2, 2)[2] + a:chunk(2, 1)[1]:view(4, 3)
  a:chunk(3, 2)[2]:repeatTensor(1, 3) + a; gpu.cat(a, a * 2, 1); gpu.cat({ a, a.new(), a }, 3)
  gpu.stack({ a, a:detach() * 0, a * 2 }, 2); a:repeatTensor(2, 1, 2); a:diag(1); a[1]:diag(-1)
  a:tril(1); a:triu(-1); a:view(2, 2, 6):tril(); a:t():flatten(); a:flip(2); a:flip { 1, 2 }
  a:pad { { 1, 2 }, { 0, 1 } }; a:pad({ [2] = { 2, 3 } }, "reflect")
  a:pad({ { 5, 1 } }, "replicate"); a:pad({ { 1, 1 }, { 2, 0 } }, "reflect")
  set(t(a), 2, a[3] * 2); set(t(a), { {}, 2 }, 5); set(t(a), { 1, 2 }, a[{ 3, 4 }] * 3)
  gpu.copyEach({ t(a), t(a) }, { a * 2, a * 3 })[2]; a:unique()]]
)

-- Products
for _, sizes in ipairs {
  { { 2, 3 }, { 3, 4 } },
  { { 2, 3 }, { 3 } },
  { { 3 }, { 3, 4 } },
  { { 3 }, { 3 } },
  { { 5, 2, 3 }, { 3, 4 } },
  { { 2, 3 }, { 5, 3, 4 } },
  { { 5, 2, 3 }, { 3 } },
  { { 3 }, { 5, 3, 4 } },
  { { 5, 1, 2, 3 }, { 2, 3, 4 } },
  { { 3, 1 }, { 1 } },
  { { 1, 3, 3 }, { 3, 3, 3 } },
} do
  add(sizes, "a * b; gpu.matmul(a, b, { alpha = 2 }); turned(a) * turned(b)")
end
add(
  { { 2, 3 }, { 3, 4 }, { 2, 4 } },
  [[
  gpu.mm(a, b) + c; gpu.addmm(2, c, 3, a, b); t(c):addmm(a, b); gpu.addmm(c[1], a, b)
  gpu.matmul(a, b, { out = t(c), beta = 0.5 }); t(c):addmm(0, 2, a, b) + c
  gpu.mv(a, b:t()[1]) + c:t()
  gpu.addmv(2, c[1], 3, b:t(), a[1]); gpu.ger(a[1], b[1]) + c[1]; gpu.addr(2, b, 3, a[1], c[1])
  gpu.einsum("ij,jk,ik->j", a, b, c); gpu.einsum("ii,jk,lk", a:narrow(2, 1, 2), b, c)]]
)
add(
  { { 5, 2, 3 }, { 5, 3, 4 }, { 2, 4 } },
  "gpu.bmm(a, b) + c; gpu.baddbmm(2, c, 3, a, b); gpu.addbmm(2, c, 3, a, b)"
)
add(
  { { 3, 3 }, { 3, 3 } },
  "gpu.cross(a, b); gpu.cross(a, b, 2); a:dot(b:t()); a:dist(b); a:dist(b[1], 3); a:trace() + b"
)

-- Reductions
for name in ("sum mean prod min max var std logSumExp"):gmatch "%w+" do
  add(
    { { 2, 3, 4 } },
    ("a:F(); a:transpose(1, 3):F(); a:F(2); out:F(a, 3); a:F { 1, 3 }"):gsub("F", name) .. ""
  )
end
for _, power in ipairs { 0, 0.5, 1, 2, 3, -2, "math.huge", "-math.huge" } do
  add({ { 2, 3, 4 } }, ("a:norm(P); a:norm(P, 2); a:norm(P, { 1, 3 })"):gsub("P", power) .. "")
end
add(
  { { 3, 5 } },
  [[
  a:var(true); a:std(2, true); a:cumsum(2); a:cumprod(2); a:cumprod(); gpu.softmax(a, 1)
  gpu.logSoftmax(a, 1)
  gpu.renorm(a, 2, 1, 1.3); t(a):renorm(3, 2, 0.8); a:sort(2); a:sort(1, true); a:topk(2, 2, true)
  a:kthvalue(2, 1); a:median(2); a:mode(2); gpu.sort(t(a), long { 1 }, a)]]
)

-- Indices and masks
add(
  { M },
  [[
  a:index(2, long { 3, 1, 3, 3 }); a:index(1, long { { 1, 2 }, { 2, 2 } }); a[long { 2, 2 }]
  a[mask]
  a[1]:expand(2, 3):index(2, long { 1, 1 }); a:gather(2, long { { 1, 1 }, { 3, 2 } })
  a:maskedSelect(mask[1])
  t(a):indexFill(2, long { 3, 3 }, 7); t(a):scatter(2, long { { 1 }, { 3 } }, 7)
  set(t(a), mask, 3)]]
)
for name in ("indexCopy indexAdd"):gmatch "%w+" do
  local function spelt(text) return (text:gsub("F", name)) end
  add(
    { M, { 2, 4 } },
    spelt "t(a):F(2, long { 3, 1, 3, 3 }, b); t(a):F(2, long { 3, 1, 3, 3 }, b[1])"
  )
  add({ M, { 2, 2, 2 } }, spelt "t(a):F(2, long { { 3, 1 }, { 3, 2 } }, b)")
  add({ { 2, 3, 2 }, { 4, 2 } }, spelt "t(a):F(2, long { 3, 1 }, b)")
end
for name in ("scatter scatterAdd"):gmatch "%w+" do
  for _, source in ipairs { { 2, 2 }, { 2 }, { 1, 2 } } do
    add({ M, source }, ("t(a):%s(2, long { { 3, 3 }, { 2, 1 } }, b)"):format(name))
  end
end
add({ M, { 4 } }, "t(a):maskedCopy(mask, b); set(t(a), mask, b); t(a):maskedCopy(mask[1], b)")

return cases
