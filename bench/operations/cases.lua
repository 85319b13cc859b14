-- What bench/operations.lua times. A spec insists that every public operation is called here.
--
-- A case is our call, PyTorch's and NumPy's. NumPy's may be left out if it reads the same, with
-- `xp` for either module. Other fields:
--   operands   from the drawn sizes m and n, the tensors and numbers that the calls name
--   dtypes     what to draw from: "floats" (the default), "wide" floats, "integers" or "all"
--   rows       which of "small", "large", "drawn", "view" to time; by default the first three
--   title      tells apart cases with one call
--   setup      statements that run first, in the same three languages
--   size_varies  the size of the result depends on the values, which the two sides draw apart
--   statement  the call is not an expression
-- bench/operations/operands.lua says how a tensor is described.

---@class bench.Case
---@field [integer] string|false
---@field operands fun(m: integer, n: integer): table<string, bench.Operand|number>
---@field dtypes? string
---@field rows? string[]
---@field title? string
---@field setup? string[]
---@field statement? boolean
---@field size_varies? boolean

---@type bench.Case[]
local cases = {}

local floor, ceil = math.floor, math.ceil
local SMALL, LARGE, VIEW = { "small" }, { "large" }, { "view" }

--- Adds cases, which take from `shared` the fields that they lack.
local function family(shared, list)
  for _, case in ipairs(list) do
    cases[#cases + 1] = setmetatable(case, { __index = shared })
  end
end

--- Cases for `names`, in which "ours=theirs" renames, from templates with `@` for the name.
local function named(names, ours, pytorch, numpy)
  local list = {}
  for word in names:gmatch "%S+" do
    local name, other = word:match "^(%w+)=?(.*)$"
    other = other == "" and name or other
    list[#list + 1] =
      { (ours:gsub("@", name)), (pytorch:gsub("@", other)), numpy and (numpy:gsub("@", other)) }
  end
  return list
end

local function one(values)
  return function(m, n) return { x = { m, n, values = values } } end
end

local function two(x_values, y_values, y_broadcasts)
  return function(m, n)
    return {
      x = { m, n, values = x_values },
      y = { m, n, values = y_values, broadcasts = y_broadcasts },
    }
  end
end

local function three(m, n)
  return { x = { m, n }, y = { m, n, broadcasts = true }, z = { m, n, values = "positive" } }
end

local function masked(m, n)
  return { x = { m, n, written = true }, y = { m, n }, mask = { m, n, values = "mask" } }
end

local function indices(highest, ...) return { highest = highest, values = "indices", ... } end

--- One tensor of the drawn count, in rows of a given length, or in one row.
local function rows_of(length, values)
  return function(m, n)
    return { x = { length and ceil(m * n / length) or 1, length or m * n, values = values } }
  end
end

-- Elementwise.

local UNARY = "gpu.@(x)"
family(
  { operands = one() },
  named("exp expm1 tanh sin cos tan atan sinh cosh floor ceil round trunc", UNARY, "xp.@(x)")
)
family({ operands = one "unit" }, named("asin acos", UNARY, "xp.@(x)"))
family({ operands = one "positive" }, named("sqrt log log1p cinv=reciprocal", UNARY, "xp.@(x)"))
family({ operands = one(), dtypes = "all" }, named("neg=negative abs sign", UNARY, "xp.@(x)"))
family({ operands = one "positive" }, {
  { "gpu.rsqrt(x)", "x.rsqrt()", "1 / xp.sqrt(x)" },
  { "gpu.pow(x, 0.5)", "x ** 0.5" },
  { "gpu.pow(x, 2)", "x ** 2" },
  { "gpu.pow(x, 3)", "x ** 3" },
  { "gpu.pow(x, -1)", "x ** -1" },
  { "x ^ 1.7", "x ** 1.7" },
  { "gpu.pow(2, x)", "2 ** x" },
})
family({ operands = one() }, {
  { "gpu.sigmoid(x)", "x.sigmoid()", "1 / (1 + xp.exp(-x))" },
  { "gpu.gelu(x)", "aten.gelu(x)", false },
  { "gpu.geluTanh(x)", "aten.gelu(x, approximate='tanh')", false },
  { "gpu.silu(x)", "aten.silu(x)", "x / (1 + xp.exp(-x))" },
  { "gpu.softplus(x)", "aten.softplus(x)", "xp.logaddexp(x, 0)" },
  { "gpu.leakyRelu(x, 0.1)", "aten.leaky_relu(x, 0.1)", "xp.where(x > 0, x, 0.1 * x)" },
  { "gpu.erf(x)", "x.erf()", false },
  { "gpu.frac(x)", "x.frac()", "x - xp.trunc(x)" },
  { "x / 3", "x / 3" },
})
family({ operands = one(), dtypes = "all" }, {
  { "gpu.relu(x)", "x.relu()", "xp.maximum(x, 0)" },
  { "gpu.clamp(x, 0, 1)", "x.clip(0, 1)" },
  { "-x", "-x" },
  { "x + 1", "x + 1" },
  { "gpu.mul(x, 3)", "x * 3" },
  { "x % 3", "x % 3" },
  { "x:gt(0)", "x > 0" },
})

local BINARY = "gpu.@(x, y)"
family(
  { operands = two(nil, nil, true), dtypes = "all" },
  named(
    "add csub=subtract cmul=multiply cmax=maximum cmin=minimum lt=less le=less_equal gt=greater "
      .. "ge=greater_equal ne=not_equal",
    BINARY,
    "xp.@(x, y)"
  )
)
family({ operands = two(nil, nil, true), dtypes = "all" }, { { "gpu.eq(x, y)", "x == y" } })
family(
  { operands = two(nil, "positive", true), dtypes = "all" },
  named("fmod cfmod=fmod mod=fmod cmod=fmod remainder cremainder=remainder", BINARY, "xp.@(x, y)")
)
family(
  { operands = two("positive", "positive", true) },
  named("div=divide cdiv=divide cpow=pow atan2", BINARY, "xp.@(x, y)")
)
family(
  { operands = two(nil, "positive", true), dtypes = "integers" },
  named(
    "bitand=and cbitand=and bitor=or cbitor=or bitxor=xor cbitxor=xor lshift=left_shift "
      .. "clshift=left_shift rshift=right_shift crshift=right_shift",
    BINARY,
    "xp.bitwise_@(x, y)"
  )
)
family({ operands = two(nil, "positive", true), dtypes = "integers" }, {
  { "x / y", "xp.div(x, y, rounding_mode='trunc')", "x // y" },
})
family({ operands = two(nil, "unit") }, {
  { "gpu.add(x, 0.5, y)", "x.add(y, alpha=0.5)", "x + 0.5 * y" },
  { "gpu.lerp(x, y, 0.3)", "x.lerp(y, 0.3)", "x + 0.3 * (y - x)" },
  { "gpu.sigmoidGradient(x, y)", "aten.sigmoid_backward(x, y)", "x * y * (1 - y)" },
  { "gpu.geluGradient(x, y)", "aten.gelu_backward(x, y)", false },
  { "gpu.geluTanhGradient(x, y)", "aten.gelu_backward(x, y, approximate='tanh')", false },
  { "gpu.siluGradient(x, y)", "aten.silu_backward(x, y)", false },
  { "gpu.softplusGradient(x, y)", "aten.softplus_backward(x, y, 1, 20)", "x / (1 + xp.exp(-y))" },
  { "gpu.reluGradient(x, y)", "aten.threshold_backward(x, y, 0)", "xp.where(y > 0, x, 0)" },
  {
    "gpu.leakyReluGradient(x, y, 0.1)",
    "aten.leaky_relu_backward(x, y, 0.1, False)",
    "xp.where(y > 0, x, 0.1 * x)",
  },
  { "gpu.tanhGradient(x, y)", "aten.tanh_backward(x, y)", "x * (1 - y * y)" },
})
family({ operands = three }, {
  { "gpu.addcmul(x, 0.5, y, z)", "x.addcmul(y, z, value=0.5)", "x + 0.5 * y * z" },
  { "gpu.addcdiv(x, 0.5, y, z)", "x.addcdiv(y, z, value=0.5)", "x + 0.5 * y / z" },
})
local function with_single(m, n)
  return {
    x = { m, n, written = true },
    y = { m, n },
    s = { 1, values = "unit" },
    mask = { m, n, values = "mask" },
  }
end
family({ operands = with_single }, {
  { "x * s", "x * s" },
  { "x:add(s, y)", "x.addcmul_(s, y)", "xp.add(x, s * y, out=x)" },
  { "gpu.lerp(x, y, s)", "x.lerp(y, s)", "x + s * (y - x)" },
  {
    "gpu.clamp(x, s, 2)",
    "x.clamp(s, two)",
    "x.clip(s, 2)",
    setup = { "", "two = xp.full_like(s, 2)" },
  },
  { "gpu.clamp(x, nil, 1)", "x.clip(None, 1)" },
  { "gpu.cmul(x, mask)", "x * mask" },
  { "mask:mean()", "mask.float().mean().item()", "mask.mean()" },
})
family({ operands = masked, dtypes = "all" }, {
  { "x:add(y)", "x.add_(y)", "xp.add(x, y, out=x)" },
  { "x:cmul(y, y)", "xp.multiply(y, y, out=x)" },
  { "x:fill(1)", "x.fill_(1)", "x.fill(1)" },
  { "x:zero()", "x.zero_()", "x.fill(0)" },
  { "x:copy(y)", "x.copy_(y)", "xp.copyto(x, y)" },
  { "gpu.where(mask, x, y)", "xp.where(mask, x, y)" },
  { "x:maskedFill(mask, 1)", "x.masked_fill_(mask, 1)", "xp.putmask(x, mask, 1)" },
  { "x:maskedSelect(mask)", "x.masked_select(mask)", "x[mask]", size_varies = true },
  {
    "x:maskedCopy(mask, source)",
    "x.masked_scatter_(mask, source)",
    "xp.place(x, mask, source)",
    setup = { "local source = y[mask]", "source = y[mask]" },
  },
  { "mask:nonzero()", "mask.nonzero()", "xp.argwhere(mask)", size_varies = true },
})
for title, operands in pairs {
  ["each channel"] = { x = { 64, 96, 55, 55 }, y = { 1, 96, 1, 1 } },
  ["a row"] = { x = { 5003, 3001 }, y = { 1, 3001 } },
  ["a column"] = { x = { 5003, 3001 }, y = { 5003, 1 } },
  ["an odd offset"] = { x = { 5003, 3001, layout = "offset" }, y = { 5003, 3001 } },
  ["narrowed"] = { x = { 5003, 3001, layout = "narrowed" }, y = { 5003, 3001 } },
  ["uint8"] = { x = { 5003, 3001, dtype = "uint8" }, y = { 5003, 3001, dtype = "uint8" } },
} do
  family({ title = title, rows = LARGE, operands = function() return operands end }, {
    { "x + y", "x + y" },
  })
end

-- Making, copying and reading.

local function sizes(m, n) return { m = m, n = n, count = m * n, side = floor((m * n) ^ 0.5) } end
family({ operands = sizes, rows = { "small", "large" } }, {
  { "gpu.empty(m, n)", "xp.empty((m, n), **here)", rows = VIEW },
  { "gpu.zeros(m, n)", "xp.zeros((m, n), **here)", "xp.full((m, n), 0, **here)" },
  { "gpu.ones(m, n)", "xp.ones((m, n), **here)" },
  { "gpu.eye(side)", "xp.eye(side, **here)" },
  { "gpu.range(1, count)", "xp.arange(count, **here)" },
  { "gpu.linspace(0, 1, count)", "xp.linspace(0, 1, count, **here)" },
  { "gpu.logspace(0, 1, count)", "xp.logspace(0, 1, count, **here)" },
  { "gpu.rand(m, n)", "xp.rand(m, n, **here)", "rng.random((m, n), **here)" },
  { "gpu.randn(m, n)", "xp.randn(m, n, **here)", "rng.standard_normal((m, n), **here)" },
  { "gpu.randperm(count)", "xp.randperm(count, device=device)", "rng.permutation(count)" },
})
family(
  { operands = one "positive", dtypes = "all" },
  named(
    "float=float32 double=float64 half=float16 long=int64 int=int32 byte=uint8",
    "x:@()",
    "x.to(xp.@)",
    "x.astype(xp.@, copy=False)"
  )
)
family({ operands = one(), dtypes = "all" }, {
  { "x:to('bfloat16')", "x.bfloat16()", false },
  { "x:clone()", "x.clone(memory_format=xp.contiguous_format)", "x.copy()" },
  { "x:t():contiguous()", "x.T.contiguous()", "xp.ascontiguousarray(x.T)" },
  { "x:reshape(-1)", "x.clone(memory_format=xp.contiguous_format).view(-1)", "x.flatten()" },
  { "x:repeatTensor(2, 2)", "x.repeat(2, 2)", "xp.tile(x, (2, 2))" },
  { "x:flip(2)", "x.flip(1)", "x[:, ::-1].copy()" },
  { "x:t():flatten()", "x.T.flatten()" },
  { "x:pad({ { 1, 1 }, { 1, 1 } })", "xp.nn.functional.pad(x, (1, 1, 1, 1))", "xp.pad(x, 1)" },
  { "x:flip { 1, 2 }", "x.flip(0, 1)", "x[::-1, ::-1].copy()" },
  { "gpu.zerosLike(x)", "xp.zeros_like(x)" },
  { "gpu.onesLike(x)", "xp.ones_like(x)" },
  { "gpu.full(2, x:size())", "xp.full(x.shape, 2.0, **here)" },
  { "x:tril()", "xp.tril(x)" },
  { "x:triu(1)", "xp.triu(x, 1)" },
  { "x:diag()", "x.diag()", "x.diagonal().copy()" },
  { "x:cpu()", "x.cpu()", false },
  { "x:totable()", "x.tolist()", rows = SMALL },
  { "x:bytes()", "x.cpu().numpy().tobytes()", "x.tobytes()", rows = SMALL },
  { "x[2][3]", "x[1, 2].item()", rows = SMALL },
  { "x:sub(1, 1, 1, 1):item()", "x[:1, :1].item()", rows = SMALL },
})
family({ operands = one() }, {
  {
    "x:typeAs(y)",
    "x.type_as(y)",
    "x.astype(y.dtype)",
    setup = { "local y = x:int()", "y = x.int()", "y = x.astype('int32')" },
  },
  { "y:cuda()", "y.to(device)", false, setup = { "local y = x:cpu()", "y = x.cpu()" } },
  {
    "gpu.tensor(y)",
    "xp.tensor(y, **here)",
    "xp.array(y, **here)",
    setup = { "local y = x:totable()", "y = x.tolist()" },
    rows = SMALL,
  },
  {
    "y:diag()",
    "xp.diag(y)",
    setup = { "local y = x[1]:sub(1, math.min(x:size(2), 999))", "y = x[0, :999]" },
  },
})
for mode, numpy in pairs { reflect = "reflect", replicate = "edge" } do
  family({ operands = one() }, {
    {
      ("x:pad({ { 2, 2 }, { 2, 2 } }, '%s')"):format(mode),
      ("xp.nn.functional.pad(x[None], (2, 2, 2, 2), '%s')"):format(mode),
      ("xp.pad(x, 2, '%s')"):format(numpy),
    },
  })
end
family({ operands = masked, dtypes = "all" }, {
  { "x[2][3] = 1", "x[1, 2] = 1", statement = true, rows = SMALL },
  { "gpu.cat(x, y, 1)", "xp.concatenate((x, y), 0)" },
  { "gpu.cat(x, y, 2)", "xp.concatenate((x, y), 1)" },
})
local PIECES = {
  "local pieces, targets = {}, {} for i = 1, 200 do pieces[i], targets[i] = x[i]:clone(), x[i] end",
  "pieces, targets = [row.clone() for row in x], list(x)",
  "pieces, targets = [row.copy() for row in x], list(x)",
}
family({
  setup = PIECES,
  rows = { "small", "large" },
  title = "200 pieces",
  operands = function(m, n) return { x = { 200, ceil(m * n / 200), written = true } } end,
}, {
  { "gpu.cat(pieces, 1)", "xp.concatenate(pieces)" },
  { "gpu.stack(pieces)", "xp.stack(pieces)" },
  { "gpu.stack(pieces, 2)", "xp.stack(pieces, 1)" },
  {
    "gpu.copyEach(targets, pieces)",
    "xp._foreach_copy_(targets, pieces)",
    "[xp.copyto(*pair) for pair in zip(targets, pieces)]",
  },
})
family({ operands = function(m, n) return two()(ceil(m * n / 3), 3) end }, {
  { "x:cross(y, 2)", "xp.linalg.cross(x, y)" },
})

-- Views, which only the host works on.

family({ operands = two(), rows = VIEW }, {
  { "x[2]", "x[1]" },
  { "x[{ {}, { 2, 3 } }]", "x[:, 1:3]" },
  { "x[{ { 1, -1, 2 } }]", "x[::2]" },
  {
    "x:unsqueeze(1):expand(3, -1, -1)",
    "x[None].expand(3, -1, -1)",
    "xp.broadcast_to(x, (3, *x.shape))",
  },
  { "x:select(2, 2)", "x.select(1, 1)", "x[:, 1]" },
  { "x:narrow(1, 2, 2)", "x.narrow(0, 1, 2)", "x[1:3]" },
  { "x:sub(2, 3)", "x[1:3]" },
  { "x:t()", "x.T" },
  { "x:detach()", "x.detach()", "x.view()" },
  { "x:transpose(1, 2)", "x.swapaxes(0, 1)" },
  { "x:permute(2, 1)", "x.permute(1, 0)", "x.transpose(1, 0)" },
  { "x:view(-1)", "x.view(-1)", "x.reshape(-1)" },
  { "x:viewAs(y)", "x.view_as(y)", "x.reshape(y.shape)" },
  { "x[1]:expand(y:size())", "xp.broadcast_to(x[0], y.shape)" },
  { "x[1]:expandAs(y)", "x[0].expand_as(y)", "xp.broadcast_to(x[0], y.shape)" },
  { "x:unsqueeze(1)", "x.unsqueeze(0)", "xp.expand_dims(x, 0)" },
  { "x:squeeze()", "x.squeeze()" },
  { "x:unfold(2, 2, 1)", "x.unfold(1, 2, 1)", "xp.lib.stride_tricks.sliding_window_view(x, 2, 1)" },
  { "x:split(2)", "x.split(2)", "xp.split(x, range(2, len(x), 2))" },
  { "x:chunk(2)", "x.chunk(2)", "xp.array_split(x, 2)" },
  { "x:set(y)", "x.set_(y)", false },
  { "x:resize(y:size())", "x.resize_(y.shape)", false },
  { "x:resizeAs(y)", "x.resize_as_(y)", false },
})

-- Reductions and scans. Without a dimension, each side waits for the number.

for _, kind in ipairs {
  { "sum", "sum(@)", dtypes = "all" },
  { "prod", "prod(@)", values = "near one" },
  { "mean", "mean(@)" },
  { "var", "var(@)", "var(@ddof=1)" },
  { "std", "std(@)", "std(@ddof=1)" },
  { "all", "all(@)", values = "ones" },
  { "any", "any(@)", values = "zeros" },
} do
  local function call(template, axis) return "x." .. template:gsub("@", axis):gsub(", %)", ")") end
  local name, pytorch, numpy = kind[1], kind[2], kind[3] or kind[2]
  family({ operands = one(kind.values), dtypes = kind.dtypes }, {
    { ("x:%s()"):format(name), call(pytorch, "") .. ".item()", call(numpy, "") },
    { ("x:%s(1)"):format(name), call(pytorch, "0, "), call(numpy, "0, ") },
    { ("x:%s(2)"):format(name), call(pytorch, "1, "), call(numpy, "1, ") },
  })
end
local EXTREMES = { operands = one(), dtypes = "all" }
family(EXTREMES, named("min max", "x:@()", "x.@().item()"))
-- Ours and PyTorch's give the positions too.
family(EXTREMES, named("min max", "x:@(1)", "x.@(0)", "x.@(0), x.arg@(0)"))
family(EXTREMES, named("min max", "x:@(2)", "x.@(1)", "x.@(1), x.arg@(1)"))
family(EXTREMES, named("argmin argmax", "x:@(2)", "x.@(1)"))
family(EXTREMES, named("argmin argmax", "x:@()", "x.@().item()"))
local function blocks(m, n) return { x = { ceil(m / 12), 12, n } } end
family({ operands = blocks }, {
  { "x:sum { 1, 3 }", "x.sum((0, 2))" },
  { "x:max { 1, 3 }", "x.amax((0, 2))", "x.max((0, 2))" },
  { "x:var { 1, 3 }", "x.var((0, 2))", "x.var((0, 2), ddof=1)" },
  { "x:tril()", "xp.tril(x)", title = "a batch" },
})
family({ operands = one() }, named("isnan isinf isfinite", "x:@()", "xp.@(x)"))
family({ operands = one() }, {
  { "x:logSumExp(2)", "x.logsumexp(1)", "xp.logaddexp.reduce(x, 1)" },
  { "x:logSumExp(1)", "x.logsumexp(0)", "xp.logaddexp.reduce(x, 0)" },
  { "x:logSumExp()", "x.logsumexp((0, 1)).item()", "xp.logaddexp.reduce(x, None)" },
  { "x:unique()", "xp.unique(x, return_counts=True)", size_varies = true },
})
family({ operands = two() }, {
  { "x:norm()", "x.norm().item()", "xp.linalg.norm(x)" },
  { "x:norm(1, 1)", "xp.linalg.vector_norm(x, ord=1, axis=0)" },
  { "x:norm(2, 2)", "xp.linalg.vector_norm(x, axis=1)" },
  { "x:norm(3, 2)", "xp.linalg.vector_norm(x, ord=3, axis=1)" },
  { "x:norm(math.huge, 2)", "xp.linalg.vector_norm(x, ord=xp.inf, axis=1)" },
  { "x:dot(y)", "x.ravel().dot(y.ravel()).item()" },
  { "x:dist(y)", "x.dist(y).item()", "xp.linalg.norm(x - y)" },
  { "x:equal(x)", "(x == x).all().item()" },
  { "x:trace()", "x.trace().item()" },
  { "gpu.softmax(x, 1)", "x.softmax(0)", "softmax(x, 0)" },
  { "gpu.softmax(x, 2)", "x.softmax(1)", "softmax(x, 1)" },
  { "gpu.logSoftmax(x, 2)", "x.log_softmax(1)", "log_softmax(x, 1)" },
  {
    "gpu.renorm(x, 2, 1, 1)",
    "x.renorm(2, 0, 1)",
    "x / xp.maximum(xp.linalg.norm(x, axis=1, keepdims=True), 1)",
  },
})
family({ operands = one "near one", dtypes = "all" }, {
  { "x:cumsum(1)", "x.cumsum(0)" },
  { "x:cumsum(2)", "x.cumsum(1)" },
  { "x:cumprod(2)", "x.cumprod(1)" },
})
family({ rows = LARGE }, {
  { "x:cumsum(2)", "x.cumsum(1)", title = "one row", operands = rows_of() },
  { "x:var(2)", "x.var(1)", "x.var(1, ddof=1)", title = "rows of 768", operands = rows_of(768) },
  { "x:sum(2)", "x.sum(1)", title = "rows of 3", operands = rows_of(3) },
})

-- Indexing. PyTorch settles duplicates by chance, and we in a fixed order.

local function by_rows(m, n)
  return { x = { m, n, written = true }, y = { m, n }, i = indices(m, m), j = indices(n, n) }
end
family({ operands = by_rows, dtypes = "all" }, {
  { "y:index(1, i)", "y.index_select(0, i)", "y.take(i, 0)" },
  { "y:index(2, j)", "y.index_select(1, j)", "y.take(j, 1)" },
  { "x:indexCopy(1, i, y)", "x.index_copy_(0, i, y)", "x.__setitem__(i, y)" },
  { "x:indexAdd(1, i, y)", "x.index_add_(0, i, y)", "xp.add.at(x, i, y)" },
  { "x:indexFill(1, i, 1)", "x.index_fill_(0, i, 1)", "x.__setitem__(i, 1)" },
})
family({
  operands = function(m, n) return { y = { m, n }, i = indices(m, ceil(m / 4), 4) } end,
  dtypes = "all",
}, {
  { "y[i]", "y[i]" },
})
for title, values in pairs { ["word-like"] = "words", ["a fifth to one row"] = "padded" } do
  local function operands(m, n)
    local count = ceil(m * n / 768)
    return {
      x = { count, 768, written = true },
      y = { count, 768 },
      i = { count, values = values, highest = count },
    }
  end
  family({ title = title, operands = operands, rows = LARGE }, {
    { "x:indexAdd(1, i, y)", "x.index_add_(0, i, y)", "xp.add.at(x, i, y)" },
  })
end
local function by_elements(m, n)
  return { x = { m, n, written = true }, y = { m, n }, i = indices(n, m, n), m = m }
end
for _, shared in ipairs {
  { operands = by_elements, dtypes = "all" },
  { operands = function(m, n) return by_elements(1, m * n) end, rows = LARGE, title = "one row" },
} do
  family(shared, {
    { "y:gather(2, i)", "y.gather(1, i)", "xp.take_along_axis(y, i, 1)" },
    { "x:scatter(2, i, y)", "x.scatter_(1, i, y)", "xp.put_along_axis(x, i, y, 1)" },
    {
      "x:scatterAdd(2, i, y)",
      "x.scatter_add_(1, i, y)",
      "xp.add.at(x, (xp.arange(m)[:, None], i), y)",
    },
  })
end

-- Sorting, beside stable sorts that give the positions too.

local SORT = { "x:sort(2)", "x.sort(dim=1, stable=True)", "sort(x, 1)" }
local TOP = { "x:topk(3, 2, true)", "x.topk(3, 1)", "sort(x, 1, slice(-3, None))" }
family({ operands = one(), dtypes = "all" }, {
  SORT,
  TOP,
  { "x:sort(1, true)", "x.sort(dim=0, descending=True, stable=True)", "sort(-x, 0)" },
  {
    "x:kthvalue(3, 2)",
    "x.kthvalue(3, 1)",
    "xp.take_along_axis(x, x.argpartition(2, 1)[:, 2:3], 1)",
  },
  { "x:median(2)", "x.median(1)", "xp.median(x, 1)" },
  { "x:histc(100)", "x.histc(100)", "xp.histogram(x, 100)[0]", dtypes = "wide" },
  {
    "x:histc(256, -3, 3)",
    "x.histc(256, -3, 3)",
    "xp.histogram(x, 256, (-3, 3))[0]",
    dtypes = "wide",
  },
  { "x:mode(2)", "x.mode(1)", false, operands = rows_of(200) },
})
for title, length in pairs { ["rows of 32"] = 32, ["rows of 1024"] = 1024, ["one row"] = false } do
  family({ title = title, operands = rows_of(length), rows = LARGE }, {
    { SORT[1], SORT[2], SORT[3] },
    { TOP[1], TOP[2], TOP[3] },
  })
end

-- Random numbers.

family({ operands = function(m, n) return { x = { m, n, written = true } } end }, {
  { "x:uniform(-1, 1)", "x.uniform_(-1, 1)", "rng.uniform(-1, 1, x.shape)" },
  { "x:normal(0, 2)", "x.normal_(0, 2)", "rng.normal(0, 2, x.shape)" },
  { "x:logNormal(0, 1)", "x.log_normal_(0, 1)", "rng.lognormal(0, 1, x.shape)" },
  { "x:exponential(1)", "x.exponential_(1)", "rng.exponential(1, x.shape)" },
  { "x:cauchy()", "x.cauchy_()", "rng.standard_cauchy(x.shape)" },
  { "x:bernoulli(0.3)", "x.bernoulli_(0.3)", "rng.random(x.shape) < 0.3", dtypes = "all" },
  { "x:geometric(0.5)", "x.geometric_(0.5)", "rng.geometric(0.5, x.shape)", dtypes = "all" },
  { "x:random(1, 100)", "x.random_(1, 101)", "rng.integers(1, 101, x.shape)", dtypes = "all" },
})
family({ operands = one "positive", dtypes = "wide" }, {
  { "x:multinomial(1)", "x.multinomial(1)", "(x / rng.exponential(1, x.shape)).argmax(1)" },
  {
    "x:multinomial(3, true)",
    "x.multinomial(3, True)",
    "xp.array([row.searchsorted(rng.random(3) * row[-1]) for row in x.cumsum(1)])",
  },
})

-- The fused layers, alone and with their gradients, and the optimizers. NumPy has none of them.

local function layer_operands(m, n)
  return { x = { m, n }, g = { m, n }, w = { n }, b = { n }, c = indices(n, m) }
end
local function images(m, n)
  local shape = { ceil(m * n / 64 / 196) + 1, 64, 14, 14 }
  return { x = shape, g = shape }
end
local function fused(operands, ours, theirs, our_setup, their_setup)
  local setup = {
    'local nn = require "gpu.nn" ' .. (our_setup or ""),
    "F = xp.nn.functional; " .. (their_setup or ""),
  }
  local is_loss = ours:find "Entropy"
  family({ operands = operands, setup = setup, rows = { "small", "large" } }, {
    { ours, theirs, false },
    {
      ("gpu.grad(function(x) return %s%s end)(x)"):format(ours, is_loss and "" or ":dot(g)"),
      ("xp.autograd.grad(%s%s, x)"):format(
        theirs:gsub("%(x", "(x.requires_grad_()"),
        is_loss and "" or ".flatten().dot(g.flatten())"
      ),
      false,
    },
  })
end
fused(layer_operands, "nn.layerNorm(x, w, b)", "F.layer_norm(x, w.shape, w, b)")
fused(layer_operands, "nn.rmsNorm(x, w)", "F.rms_norm(x, w.shape, w, 1e-5)")
fused(layer_operands, "nn.crossEntropy(x, c)", "F.cross_entropy(x, c)")
fused(
  images,
  "batchNorm(x)",
  "norm(x)",
  "local batchNorm = nn.BatchNorm(64)",
  "norm = xp.nn.BatchNorm2d(64, **here)"
)
fused(
  images,
  "groupNorm(x)",
  "norm(x)",
  "local groupNorm = nn.GroupNorm(8, 64)",
  "norm = xp.nn.GroupNorm(8, 64, **here)"
)
for _, name in ipairs { "Conv2d", "ConvTranspose2d" } do
  fused(
    images,
    name .. "(x)",
    "layer(x)",
    ("local %s = nn.%s(64, 64, 3, { padding = 1 })"):format(name, name),
    "xp.backends.cudnn.allow_tf32 = False; xp.backends.cudnn.deterministic = True; "
      .. ("layer = xp.nn.%s(64, 64, 3, padding=1, **here)"):format(name)
  )
end
-- These keep the number of elements, which `g` has too.
fused(images, "nn.maxPool2d(x, 3, { stride = 1, padding = 1 })", "F.max_pool2d(x, 3, 1, 1)")
fused(images, "nn.avgPool2d(x, 3, { stride = 1, padding = 1 })", "F.avg_pool2d(x, 3, 1, 1)")
for _, name in ipairs { "Max", "Avg" } do
  fused(
    images,
    ("nn.adaptive%sPool2d(x, { 7, 28 })"):format(name),
    ("F.adaptive_%s_pool2d(x, (7, 28))"):format(name:lower())
  )
end
fused(
  images,
  "nn.maxUnpool2d(x, i, 14)",
  "F.max_unpool2d(x, i, 1)",
  "local _, i = nn.maxPool2d(x, 1, { indices = true })",
  "i = F.max_pool2d(x, 1, return_indices=True)[1]"
)
fused(
  images,
  "nn.interpolate(x, { 7, 28 }, 'bilinear')",
  "F.interpolate(x, (7, 28), None, 'bilinear')"
)
for _, mode in ipairs { "'nearest'", "'bilinear'" } do
  fused(
    images,
    ("nn.upsample(x, { 0.5, 2 }, %s)"):format(mode),
    ("F.interpolate(x, None, (0.5, 2), %s)"):format(mode)
  )
end
family({
  title = "100 tensors",
  rows = { "small", "large" },
  statement = true,
  operands = function(m, n)
    local shape = { 100, ceil(m * n / 100), written = true }
    return { x = shape, g = shape }
  end,
  setup = {
    'local optim, model, grads = require "gpu.optim", x:split(1), g:split(1) '
      .. "local adamw, sgd = optim.adamw(model), optim.sgd(model, { momentum = 0.9 })",
    "model = [row.clone() for row in x]\nfor p, row in zip(model, g): p.grad = row.clone()\n"
      .. "adamw = xp.optim.AdamW(model, fused=True)\n"
      .. "sgd = xp.optim.SGD(model, momentum=0.9, fused=True)",
  },
}, {
  { "adamw:step(grads)", "adamw.step()", false },
  { "sgd:step(grads)", "sgd.step()", false },
  { "optim.clipNorm(grads, 1)", "xp.nn.utils.clip_grad_norm_(model, 1)", false },
})

-- Products. bench/matmul.lua goes deeper.

local function factors(m, n)
  local side = (m * n) ^ 0.44
  local rows, inner, columns = ceil(side) + m % 16, ceil(side), ceil(side) + n % 16
  return { a = { rows, inner }, b = { inner, columns }, c = { rows, columns } }
end
local function batches(m, n)
  local side = ceil((m * n) ^ 0.3)
  local shape = { side, side, side }
  return { a = shape, b = shape, c = shape, d = { side, side } }
end
local function vectors(m, n) return { a = { m, n }, u = { m }, v = { n } } end
family({ operands = factors, dtypes = "wide" }, {
  { "a * b", "a @ b" },
  { "gpu.matmul(a, b)", "xp.matmul(a, b)" },
  { "gpu.einsum('ij,jk->ik', a, b)", "xp.einsum('ij,jk->ik', a, b)", "a @ b" },
  {
    "gpu.einsum('bij,bkj->bik', a, b)",
    "xp.einsum('bij,bkj->bik', a, b)",
    "a @ b.swapaxes(1, 2)",
    operands = batches,
  },
  {
    "gpu.einsum('ij,jk,lk->il', a, b, c)",
    "xp.einsum('ij,jk,lk->il', a, b, c)",
    "xp.einsum('ij,jk,lk->il', a, b, c, optimize=True)",
  },
  {
    "gpu.matmul(p, q, { dtype = 'float32' })",
    "xp.mm(p, q, out_dtype=xp.float32)",
    false,
    setup = { "local p, q = a:half(), b:half()", "p, q = a.half(), b.half()" },
  },
  { "gpu.mm(a, b)", "a.mm(b)", "a.dot(b)" },
  { "gpu.addmm(c, a, b)", "c.addmm(a, b)", "c + a @ b" },
  { "gpu.bmm(a, b)", "a.bmm(b)", "a @ b", operands = batches },
  { "gpu.baddbmm(c, a, b)", "c.baddbmm(a, b)", "c + a @ b", operands = batches },
  { "gpu.addbmm(d, a, b)", "d.addbmm(a, b)", "d + (a @ b).sum(0)", operands = batches },
  { "gpu.mv(a, v)", "a @ v", operands = vectors },
  { "gpu.addmv(u, a, v)", "u.addmv(a, v)", "u + a @ v", operands = vectors },
  { "gpu.ger(u, v)", "xp.outer(u, v)", operands = vectors },
  { "gpu.addr(a, u, v)", "a.addr(u, v)", "a + xp.outer(u, v)", operands = vectors },
})

-- Linear algebra. bench/linalg.lua goes deeper.

--- Batches of matrices, of which the setup makes `a` positive definite.
local function systems(m, n)
  local side = math.min(ceil((m * n) ^ 0.3), n)
  local batch = ceil(m * n / side ^ 2 / 64)
  return { x = { batch, side, side }, b = { batch, side, 3 }, side = side }
end
family({
  operands = systems,
  dtypes = "wide",
  setup = {
    "local linalg, a = gpu.linalg, (x * x:transpose(2, 3)):add(gpu.eye(side):to(x:dtype()) * side)",
    "a = x @ x.mT + side * xp.eye(side, dtype=x.dtype, device=device)",
    "a = x @ x.swapaxes(1, 2) + side * xp.eye(side, dtype=x.dtype)",
  },
}, {
  { "linalg.solve(a, b)", "xp.linalg.solve(a, b)" },
  { "linalg.solveTriangular(a, b)", "xp.linalg.solve_triangular(a, b, upper=False)", false },
  { "linalg.lstsq(a, b)", "xp.linalg.lstsq(a, b)", false },
  { "linalg.inverse(a)", "xp.linalg.inv(a)" },
  { "linalg.cholesky(a)", "xp.linalg.cholesky(a)" },
  { "linalg.qr(a)", "xp.linalg.qr(a)" },
  { "linalg.eigh(a)", "xp.linalg.eigh(a)" },
  { "linalg.svd(a)", "xp.linalg.svd(a)" },
  { "linalg.slogdet(a)", "xp.linalg.slogdet(a)" },
  { "linalg.det(a)", "xp.linalg.det(a)" },
})

return cases
