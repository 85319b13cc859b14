local gpu = require "gpu"
local support = require "spec.support"
local tape = require "gpu.autograd.tape"
local tree = require "gpu.tree"

local fails, same, tensor = support.fails, support.same, gpu.tensor

local function squares(x) return (x ^ 2):sum() end

local function refuses(fn, ...)
  fails(function() gpu.grad(fn)(tensor { 1, 2 }) end, ...)
  same({ 2, 4 }, (gpu.grad(squares)(tensor { 1, 2 })))
end

support.each_device("gpu.grad", function(device)
  it("returns the gradient, then all the function's results", function()
    local function fn(x, scale, none) return squares(x) * scale, none, "more", x * 2 end
    local gradient, loss, none, more, doubled = gpu.grad(fn)(tensor { 1, 2 }, 3)
    same({ { 6, 12 }, { 15 }, { 2, 4 } }, { gradient, loss, doubled })
    assert.same({ nil, "more" }, { none, more })
    assert.equal(15, loss:sum())
  end)

  it("mirrors the trainable tensors of nested tables", function()
    local w, frozen = tensor { 1, 2 }, tensor { 3 }
    tree.frozen[frozen] = true
    local model = {
      w,
      { tied = w, frozen = frozen, options = { 1 } },
      unused = gpu.ones(2, 2):half(),
      steps = gpu.ones(1):long(),
      print,
      empty = gpu.empty(0, 2),
    }
    model[2].parent = model
    local gradients = gpu.grad(
      function(m) return (m[1] + m[2].tied * m[2].frozen:view(1, 1)):sum() end
    )(model)
    same({ { 4, 4 }, { { 0, 0 }, { 0, 0 } } }, { gradients[1], gradients.unused })
    assert.same(
      { gradients[1], { tied = gradients[1] }, unused = gradients.unused, empty = gradients.empty },
      gradients
    )
    assert.same({ "float16", { 0, 2 } }, { gradients.unused:dtype(), gradients.empty:size() })
  end)

  it("gives each parameter contiguous memory of its own", function()
    local flat = gpu.range(1, 12)
    local model = {
      gpu.ones(2, 3),
      gpu.ones(2, 3),
      gpu.ones(3, 2):t(),
      flat:sub(1, 6):view(2, 3),
      flat:sub(4, 9):view(2, 3),
    }
    local gradients = gpu.grad(
      function(m) return gpu.exp(m[1] + m[2] + m[3] + m[4] * 0 + m[5] * 0):sum() + m[4]:sum() end
    )(model)
    local storages = {}
    for _, gradient in ipairs(gradients) do
      assert.is_true(gradient:isContiguous())
      assert.is_nil(storages[gradient:storageId()])
      storages[gradient:storageId()] = true
    end
    same({ { 1, 1, 1 }, { 0, 0, 0 } }, gradients[5])
  end)

  it("sums the many terms of a 16-bit gradient in float32", function()
    local TERMS = 600 -- a bfloat16 sum of ones stops at 256
    local first = gpu.ones(1, { dtype = "int64" })
    for name, term in pairs {
      whole = function(w) return w:sum() end,
      part = function(w) return w:narrow(1, 1, 2):sum() end,
      row = function(w) return w:index(1, first):sum() end,
    } do
      for _, through in ipairs { function(w) return w end, function(w) return w:clone() end } do
        local gradient = gpu.grad(function(parameter)
          local w, total = through(parameter), 0
          for _ = 1, TERMS do
            total = total + term(w)
          end
          return total
        end)(gpu.ones(3, { dtype = "bfloat16" }))
        assert.same({ "bfloat16", TERMS }, { gradient:dtype(), gradient[1] }, name)
      end
    end
    local windows = gpu.grad(function(w) return w:unfold(1, TERMS, 1):sum() end)
    assert.equal(TERMS, windows(gpu.ones(2 * TERMS, { dtype = "bfloat16" })):max())
  end)

  it("follows __index tables, and refuses what only an __index function leads to", function()
    local nn, optim = require "gpu.nn", require "gpu.optim"
    local base = { w = gpu.tensor { 2 }, b = gpu.tensor { 7 }, training = true }
    base.__index = base
    local middle = setmetatable({}, base)
    local model = { part = setmetatable({ b = gpu.tensor { 3 } }, { __index = middle }) }
    local gradient = gpu.grad(function(m) return m.part.w * m.part.b end)
    local grads = gradient(model)
    support.same({ { 3 }, { 2 } }, { grads.part.w, grads.part.b })
    optim.sgd(model, { learningRate = 1 }):step(grads)
    support.same({ { -1 }, { 7 } }, { nn.state(model)["part.w"], base.b })
    assert.is_false(nn.training(model, false).part.training)

    local function index(_, key) return base[key] end
    setmetatable(model.part, { __index = index })
    support.fails(function() gradient(model) end, "'w' comes from an __index function")
    assert.equal(index, getmetatable(model.part).__index)
    local teacher = setmetatable({}, getmetatable(model.part))
    support.same({ -1 }, gpu.grad(function(m) return m.part.b * teacher.w end)(model).part.b)
    nn.freeze(base.w)
    support.same({ -1 }, gradient(model).part.b)
  end)

  it("refuses to compare with == what would have been a number, on LuaJIT", function()
    if not jit then return pending "only LuaJIT shows its bytecode" end
    local x, six = gpu.tensor { 1, 2, 3 }, 6
    for _, test in ipairs {
      function(w) return w:sum() == 6 end,
      function(w) return w:dim() == 1 and gpu.mean(w) ~= six end,
      function(w) return 2 == w[2] end,
      function(w) return w:dot(x) + 1 == 15 end,
      function(w) return w:argmax() == 3 end,
      function(w)
        local total = w:logSumExp()
        if six > 7 then print(total) end
        return total == 0
      end,
    } do
      local function loss(w) return test(w) and w:max() or w:min() end
      support.fails(function() gpu.grad(loss)(x) end, "grad_spec.lua:", "equals no number")
      support.fails(function() gpu.compile(loss)(x) end, "equals no number")
    end
    for _, test in ipairs {
      function(w) return w:sum():item() == 6 end,
      function(w) return w:sum() ~= nil and gpu.ones(6):sum() == 6 end,
      function(w) return w[1] and w:size()[1] == 3 end,
      function(w)
        local total = w:sum()
        total = total:item()
        return total == 6
      end,
    } do
      local found = gpu.grad(function(w) return test(w) and w:max() or w:min() end)(x)
      support.same({ 0, 0, 1 }, found)
    end
  end)

  it("gives products their gradients where they leave the dtype's range", function()
    local prod = gpu.grad(function(w) return w:prod() end)
    local last = gpu.grad(function(w) return w:cumprod(1)[-1] end)
    for dtype, small in pairs { float32 = 2 ^ -100, float64 = 2 ^ -700, float16 = 2 ^ -13 } do
      for _, gradient in ipairs { prod, last } do
        for _, x in ipairs { small, 1 / small } do
          local found = gradient(gpu.tensor({ x, -x }, { dtype = dtype })):double()
          support.same({ -1, 1 }, found / x, 1e-12)
        end
        support.same(
          { -2, -math.huge, math.huge },
          (gradient(gpu.tensor({ math.huge, 2, -1 }, { dtype = dtype })))
        )
      end
    end
  end)

  it("lets no optimizer or checkpoint change anything inside it", function()
    local nn, optim = require "gpu.nn", require "gpu.optim"
    local model = { a = gpu.ones(1), z = gpu.ones(1, { dtype = "float64" }) }
    local optimizer, other = optim.sgd(model), { a = model.a * 5, z = model.z * 5 }
    for _, change in ipairs {
      function() optimizer:step(other) end,
      function() optim.clipNorm(model, 0.1) end,
      function() nn.load(model, other) end,
    } do
      support.fails(function() gpu.grad(change)(model.z) end, "inside gpu.grad")
      support.same({ { 1 }, { 1 } }, { model.a, model.z })
    end
  end)

  it("lets cross-entropy overwrite only logits that nothing else sees", function()
    local nn, x, y = require "gpu.nn", gpu.randn(5, 37), gpu.tensor({ 1, 9, 2, 37, 4 }):long()
    local gradient = gpu.grad(function(w, keeps)
      local kept = { w * 2 }
      local loss = nn.crossEntropy(kept[1], y)
      kept[1] = keeps and kept[1]:narrow(1, 1, 5) or nil
      collectgarbage()
      return loss, kept[1]
    end)
    local expected, _, logits = gradient(x, true)
    support.same(x * 2, logits)
    support.same(expected, (gradient(x, false)))
  end)

  it("keeps no gradient alive in LuaJIT's compiled code", function()
    local model, returned = {}, setmetatable({}, { __mode = "k" })
    for i = 1, 200 do
      model[i] = { weight = gpu.ones(1) }
    end
    local gradient = gpu.grad(function(m) return m[1].weight:sum() end)
    if jit then jit.flush() end
    for _ = 1, 5 do
      returned[gradient(model)] = true
    end
    collectgarbage()
    collectgarbage()
    assert.is_nil(next(returned))
  end)

  it("ties the gradients of two views of the same elements", function()
    for _, views in ipairs {
      function(w) return w, w:t() end,
      function(w) return w:t(), w:t() end,
      function(w) return w:t(), w:view(6) end,
    } do
      local w = gpu.range(1, 6):view(2, 3)
      local model = { views(w) }
      local gradients = gpu.grad(function(m) return squares(m[1]) + m[2]:sum() end)(model)
      same({ views(w * 2 + 1) }, gradients)
      local optim = require "gpu.optim"
      same((w * 2 + 1):norm(), optim.clipNorm(gradients, 1):item(), 1e-5)
      local expected = w - (w * 2 + 1) / (w * 2 + 1):norm()
      optim.sgd(model, { learningRate = 1 }):step(gradients)
      same(expected, w, 1e-5)
    end
  end)

  it("keeps numbers of tracked tensors on the device, as copies", function()
    local constant = tensor { 5, 6 }
    local gradient = gpu.grad(function(w)
      local x = w:clone()
      x[1], x[2] = x[2], x[1]
      assert.same({ 11, 5, 3 }, { constant:sum(), constant[1], w:detach():sum() })
      assert.same({ 2, { 2, 1 }, true }, { x[1]:item(), x:totable(), x:all() })
      assert.is_truthy(tostring(x):find "2  1" or tostring(x):find "2\n%s*1")
      return x:dot(constant) + x:argmax()
    end)(tensor { 1, 2 })
    same({ 6, 5 }, gradient)
  end)

  it("takes a detached tensor and its views for constants", function()
    local w = tensor { 1, 2 }
    local earlier = w:detach()
    assert.equal(w:storageId(), earlier:storageId())
    same(
      { 3, 6 },
      (
        gpu.grad(
          function(x) return x:dot(x:detach():view(2, 1) + earlier:storage():view(2, 1) * 2) end
        )(w)
      )
    )
    fails(function() gpu.grad(squares)(earlier) end, "gpu.grad: a detached tensor is a constant")
    refuses(function(x) return (x * 1):detach():mul(2) end, "detached")
    refuses(function(x) return gpu.ones(2):detach():mul(x) end, "detached")
  end)

  it("gives zeros for a selection or a batch with no elements", function()
    for _, fn in ipairs {
      function(w) return w[w:gt(5)]:exp():sum() end,
      function(w) return (gpu.empty(0, 2) * w):sum() end,
      function(w) return tape.operation(gpu.neg, gpu.neg)(w:narrow(1, 1, 0)):sum() end,
    } do
      same({ { 0, 0 }, { 0 } }, { gpu.grad(fn)(tensor { 1, 2 }) })
    end
  end)

  it("follows conversions between dtypes and devices", function()
    local gradient = gpu.grad(
      function(x)
        return squares(x:half():cpu():float():cuda():to "bfloat16") + x:long():float():sum()
      end
    )(tensor { 1, 2 })
    same({ 2, 4 }, gradient)
    assert.same({ "float32", device }, { gradient:dtype(), gradient:device() })
  end)

  it("keeps the values that it needs when they are overwritten or freed", function()
    local gradient = gpu.grad(function(w)
      local buffer, indices = tensor { 3, 4 }, gpu.ones(1):long()
      local y, z = gpu.mul(w, buffer), gpu.exp(w * 0):add(w:index(1, indices))
      buffer:copy(tensor { 10, 20 })
      gpu.max(gpu.empty(0), indices, buffer, 1)
      y:addcmul(w, buffer)
      buffer:free()
      return y:sum() + z:sum()
    end)(tensor { 1, 2 })
    same({ 15, 24 }, gradient)
  end)

  it("takes random fills for constants", function()
    local noise = gpu.ones(2)
    local gradient, _, mask = gpu.grad(function(w)
      local y, kept = gpu.mul(w, noise), (w * 0.4):bernoulli(w / 2)
      noise:normal()
      return y:sum() + kept:dot(w) + w:clone():uniform():sum(), kept
    end)(tensor { 1, 2 })
    same(mask + 1, gradient)
  end)

  it("refuses to change a parameter", function()
    local w = tensor { 1, 2 }
    fails(function()
      gpu.grad(function(x) return x:pow(2):sum() end)(w)
    end, "grad_spec.lua", "tensor:pow", "parameter", "gpu.pow(x, ...)")
    fails(function()
      gpu.grad(function(x) x[1] = 0 end)(w)
    end, "parameter", ":clone()")
    fails(function()
      gpu.grad(function(x) x:detach():zero() end)(w)
    end, "parameter")
    fails(function()
      gpu.grad(function(x) gpu.randn(x:detach(), 2) end)(w)
    end, "cannot follow")
    same({ 1, 2 }, w)
  end)

  it("refuses writes and reads that it cannot follow", function()
    local buffer, w, memory = gpu.ones(2), gpu.ones(2), gpu.buffer(8)
    local refill = gpu.capture(function() buffer:fill(2) end)
    local viewed = memory:view("float32", 2):fill(1)
    for _, write in ipairs {
      refill,
      function() gpu.rand(buffer, 2) end,
      function() gpu.zeros(buffer, 2) end,
      function() gpu.rand(buffer, 1000) end,
      function() memory:write "12345678" end,
    } do
      refuses(function(x)
        local y = gpu.mul(x, buffer:sub(1, 2)):mul(viewed)
        write()
        return y:sum()
      end, "overwrite a tensor that the gradient depends on")
    end
    same({ { 1, 1 }, { 1, 1 } }, { buffer:sub(1, 2), viewed })
    local read = gpu.capture(function() viewed:copy(w) end)
    fails(function()
      gpu.grad(function() read() end)(w)
    end, "a replay has no gradient")
  end)

  it("explains what is no loss, and no parameter", function()
    refuses(function(x) return x:sum():item() end, "gpu.grad: the function returned a Lua number")
    refuses(function(x) return x end, "one element", "a 2 float32 tensor")
    refuses(function() end, "one element", "nil")
    refuses(function(x) return gpu.grad(squares)(x) end, "a gradient of a gradient")
    fails(function() gpu.grad(1) end, "must be a function")
    fails(function() gpu.grad(squares)(3) end, "first argument", "a number")
    fails(function() gpu.grad(squares)(gpu.ones(2):long()) end, "floating", "int64")
    fails(function() gpu.grad(squares)(gpu.ones(1):expand(2)) end, "share memory")
    local deep = { gpu.ones(1) }
    for _ = 1, 200 do
      deep = { deep }
    end
    fails(function() gpu.grad(squares)(deep) end, "nest more than 100 deep")
  end)

  it("leaves nothing behind after an error or a yield", function()
    local w, problem, kept = tensor { 1, 2 }, {}, nil
    assert.equal(
      problem,
      select(
        2,
        pcall(
          gpu.grad(function(x)
            kept = gpu.exp(x)
            error(problem)
          end),
          w
        )
      )
    )
    assert.is_false((coroutine.resume(coroutine.create(gpu.grad(coroutine.yield)), w)))
    assert.is_number(kept:uniform():sum() + w:add(1):sum())
  end)

  it("goes on after an error that the function catches", function()
    local failing = tape.operation(error, error)
    local gradient = gpu.grad(function(x)
      local y = gpu.mul(x, x)
      assert.is_false(pcall(y.mul, y, gpu.ones(3)) or pcall(failing, y))
      return y:mul(x):sum()
    end)(tensor { 1, 2 })
    same({ 3, 12 }, gradient)
  end)

  it("is recorded by gpu.capture, so it never waits", function()
    local w, mask = tensor { 1, 2 }, tensor { 1, 0 }:byte()
    local step, gradient, loss = gpu.capture(
      gpu.grad(
        function(x)
          return gpu.zeros(2):maskedCopy(mask, x:sub(1, 1)):norm()
            + x:max() * x[1]
            + x:dist(x * 0, 1)
        end
      ),
      w
    )
    w:copy(tensor { 3, 4 })
    step()
    same({ { 6, 4 }, { 22 } }, { gradient, loss })
  end)

  it("frees values as the backward pass leaves them", function()
    local COUNT, LAYERS = 2 ^ 18, 8
    local w, used = gpu.ones(COUNT), {}
    local note = tape.operation(function(x) return x:clone() end, function(g)
      used[#used + 1] = gpu.memory().used
      return g
    end)
    gpu.grad(function(x)
      for _ = 1, LAYERS do
        x = note(x):tanh()
      end
      x = x:sum()
      if jit then jit.flush() end
      collectgarbage()
      return x
    end)(w)
    assert.is_true(used[1] - used[LAYERS] >= (LAYERS - 2) * 4 * COUNT)
  end)

  it("needs one tensor's memory for a chain of sums and views", function()
    local w = gpu.ones(2 ^ 10, 2 ^ 8)
    local extra
    gpu.grad(function(x)
      local y = (x + 1):t():t() + 1
      y = gpu.cat(y:chunk(4, 2), 2):view(-1):sum()
      gpu.resetPeak()
      extra = -gpu.memory().used
      return y
    end)(w)
    assert.is_true(gpu.memory().peak + extra < 1.1 * 4 * w:nElement())
  end)

  it("needs no memory for the parts of a parameter's storage that it does not use", function()
    local all = gpu.range(1, 2 ^ 20):view(-1, 4)
    collectgarbage()
    gpu.resetPeak()
    local before = gpu.memory().used
    same({ 18, 20, 22, 24 }, (gpu.grad(squares)(all[3])))
    local function mixed(p) return p[1]:dot(all[2]) + p[2]:t()[2]:dot(p[1]:sub(1, 2)) end
    same(
      { { 23, 28, 7, 8 }, { { 0, 9 }, { 0, 10 } } },
      (gpu.grad(mixed) { all[3], all:sub(5, 6, 1, 2) })
    )
    assert.is_true(gpu.memory().peak - before < 2 ^ 12)
  end)
end)

support.each_device("gpu.customGradient", function()
  local scaled = gpu.customGradient(
    function(x, factor, y) return x * factor + y, "note" end,
    function(g, result, x, factor)
      assert.is_true(result:isSameSizeAs(x))
      return g:clone():mul(10 * factor), nil, g:neg()
    end
  )

  it("decides the gradient, and may write to g", function()
    same({ 3, 5 }, (scaled(tensor { 1, 2 }, 2, gpu.ones(2))))
    local gradients, _, note = gpu.grad(function(p)
      local y, said = scaled(p[1], 2, p[2])
      return (y + p[3]):dot(tensor { 1, 2 }), said
    end) { gpu.ones(2), gpu.ones(2), gpu.ones(2) }
    same({ { 20, 40 }, { -1, -2 }, { 1, 2 } }, gradients)
    assert.equal("note", note)
  end)

  it("may return its argument or a buffer, and keep what it is given", function()
    local buffer, kept, constant = gpu.empty(2), {}, tensor { 5, 7 }
    local reverse = gpu.customGradient(function(x) return x end, function(g, result)
      kept = { g, result }
      return -g
    end)
    local through = gpu.customGradient(
      function(x) return buffer:copy(x) end,
      function() return constant end
    )
    local gradient = gpu.grad(
      function(x) return (reverse(x) * 3 + x + through(x) + through(x)):sum() end
    )(tensor { 1, 2 })
    same({ { 8, 12 }, { 3, 3 }, { 1, 2 }, { 5, 7 } }, { gradient, kept[1], kept[2], constant })
  end)

  it("refuses whatever would lose a gradient", function()
    local function using(forward, backward)
      return function(x) return gpu.customGradient(forward, backward or gpu.neg)(x * 1):sum() end
    end
    refuses(using(gpu.exp, function() end), "argument 1 is a 2 float32 tensor", "gave nil")
    refuses(using(gpu.exp, function(g) return g:sum(1) end), "gave a 1 float32 tensor")
    refuses(using(gpu.exp, function(_, result) return result:mul(2) end), "overwrite")
    refuses(using(function(x) return x:exp() end), "detached")
    refuses(using(gpu.sum), "floating tensor first, not a number")
    refuses(using(function(x) return x, x end), "result 2 is floating too")
    refuses(function(w)
      return using(function(x) return x + w end)(w)
    end, "not one of its arguments")
    refuses(function(w)
      return gpu.customGradient(function(t) return t[1] end, gpu.neg) { w }:sum()
    end, "outside any table")
  end)
end)

support.each_device("gpu.autocast", function()
  it("makes products in 16 bits, and nothing else", function()
    local x, v = gpu.full(1 + 2 ^ -9, 2, 2), gpu.ones(2)
    gpu.autocast("bfloat16", function()
      for _, product in ipairs {
        x * x,
        gpu.matmul(x, x),
        gpu.mm(x, x),
        gpu.addmm(x, x, x),
        x * v,
        gpu.ger(v, v),
        gpu.einsum("ij,jk", x, x),
      } do
        assert.equal("bfloat16", product:dtype())
      end
      same({ { 2, 2 }, { 2, 2 } }, x * x)
      same(x + 2, x + x * x)
      assert.same(
        { "float32", "float64" },
        { gpu.exp(x):dtype(), (x:double() * x:double()):dtype() }
      )
      assert.same(
        { "bfloat16", "float32" },
        { (x * x):add(x):dtype(), x:clone():addmm(x * x, x):dtype() }
      )
      assert.equal("float32", gpu.autocast("float32", gpu.mm, x * x, x):dtype())
    end)
    assert.equal("float32", (x * x):dtype())
  end)

  it("gives float32 gradients, inside or around gpu.grad", function()
    gpu.manualSeed(1)
    local model, x = { gpu.randn(8, 8) / 3, gpu.randn(8) }, gpu.randn(4, 8)
    local function loss(m) return gpu.mul(x + (x * m[1]):tanh(), m[2]):mul(x * m[1]):mean() end
    local exact = gpu.grad(loss)(model)
    local around, value = gpu.autocast("float16", gpu.grad(loss), model)
    local inside = gpu.grad(function(m) return gpu.autocast("float16", loss, m) end)(model)
    same(exact, around, 2e-3)
    same(around, inside)
    assert.is_false(exact[1]:equal(around[1]))
    assert.same({ "float32", "float32" }, { around[1]:dtype(), value:dtype() })
  end)

  it("ends with its function, and explains a wrong dtype", function()
    fails(function() gpu.autocast("float16", error, "stop") end, "stop")
    fails(function() return gpu.ones(2):half() + gpu.ones(2) end, "Convert with")
    fails(function() gpu.autocast("int32", print) end, "gpu.autocast", "bfloat16")
    fails(function() gpu.autocast "float16" end, "must be a function")
  end)
end)

support.each_gpu("a user's kernel inside gpu.grad", function()
  it("needs a custom gradient, and may not overwrite a saved value", function()
    local kernel = gpu.kernel(
      "__global__ void twice(const float *x, float *y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }",
      "twice"
    )
    local function twice(x, y)
      y = y or gpu.empty(2)
      kernel({ grid = 1, block = 2 }, x, y)
      return y
    end
    local differentiable = gpu.customGradient(twice, function(g) return twice(g) end)
    same({ 8, 16 }, (gpu.grad(function(x) return squares(differentiable(x)) end)(tensor { 1, 2 })))
    refuses(function(x) return twice(x):sum() end, "has no gradient")
    refuses(function(x)
      local saved = gpu.ones(2)
      return x:dot(saved), twice(gpu.ones(2), saved)
    end, "overwrite a tensor that the gradient depends on")
  end)
end)
