local cases = require "spec.nn.cases"
local gpu = require "gpu"
local nn = require "gpu.nn"
local optim = require "gpu.optim"
local pytorch = require "spec.support.pytorch"
local support = require "spec.support"

local HELPERS = [[
def joined(parts):
    return torch.cat([joined(p) if isinstance(p, tuple) else p.flatten() for p in parts])

def within(prefix, tensors):
    return {k[len(prefix):]: t for k, t in tensors.items() if k.startswith(prefix)}

def case(number, call, layer):
    values = within(f"{number}/", given)
    names = {k: t.requires_grad_() if k != "c" else t - 1
             for k, t in values.items() if "." not in k}
    trained = {k: t for k, t in names.items() if k != "c"}
    names.update(F=F, torch=torch, nn=torch.nn, joined=joined)
    if layer:
        m = names["m"] = eval(layer, names).double()
        m.load_state_dict(within("m.", values))
        trained.update(m.named_parameters("m"))
    y = found[f"{number}/result"] = eval(call, names)
    y.flatten().dot(torch.arange(1, y.numel() + 1).double().sin()).backward()
    for k, t in trained.items():
        found[f"{number}/gradient.{k}"] = torch.zeros_like(t) if t.grad is None else t.grad
    for k, t in m.state_dict().items() if layer else []:
        found[f"{number}/state.{k}"] = t

def train(number, name, options):
    m = torch.nn.Linear(4, 3).double()
    m.load_state_dict(within("start.", given))
    optimizer = getattr(torch.optim, name)(m.parameters(), **options)
    for _ in range(5):
        optimizer.zero_grad()
        (m(given["x"]) ** 2).sum().backward()
        torch.nn.utils.clip_grad_norm_(m.parameters(), 2)
        optimizer.step()
    found.update({f"{number}/{k}": t for k, t in m.state_dict().items()})
]]

local function weighed(y)
  return y:dot(gpu.range(1, y:nElement(), { dtype = "float64" }):sin():typeAs(y)), y
end

local OPTIMIZERS = {
  { "sgd", {}, "'SGD', {}" },
  {
    "sgd",
    { learningRate = 0.1, momentum = 0.9, weightDecay = 0.1 },
    "'SGD', dict(lr=0.1, momentum=0.9, weight_decay=0.1)",
  },
  { "sgd", { momentum = 0.5, nesterov = true }, "'SGD', dict(momentum=0.5, nesterov=True)" },
  { "adam", {}, "'Adam', {}" },
  {
    "adam",
    { weightDecay = 0.5, beta1 = 0.5, beta2 = 0.7 },
    "'Adam', dict(weight_decay=0.5, betas=(0.5, 0.7))",
  },
  { "adamw", {}, "'AdamW', {}" },
  { "adamw", { learningRate = 0.2, epsilon = 0.1 }, "'AdamW', dict(lr=0.2, eps=0.1)" },
}

support.each_device("gpu.nn and gpu.optim", function()
  pytorch.it("give PyTorch's values, gradients, running statistics and updates", function()
    local given, ours, lines = {}, {}, { HELPERS }
    local function put(target, prefix, tensors)
      for name, tensor in pairs(nn.state(tensors)) do
        target[prefix .. name] = tensor:clone()
      end
    end
    for number, case in ipairs(cases.list) do
      lines[#lines + 1] = ("case(%d, %q, %q)"):format(number, case.theirs, case.their_layer or "")
      for _, dtype in ipairs { "float64", "float32" } do
        local values, call = cases.instantiate(case, number, dtype)
        if dtype == "float64" then put(given, number .. "/", values) end
        local gradient, _, y = gpu.grad(function() return weighed(call(values)) end)(values)
        ours[dtype] = ours[dtype] or {}
        put(ours[dtype], number .. "/", { result = y, gradient = gradient, state = values.m })
      end
    end

    local start, x = nn.Linear(4, 3, { dtype = "float64" }), gpu.randn(6, 4):double()
    put(given, "", { start = start, x = x })
    for number, case in ipairs(OPTIMIZERS) do
      lines[#lines + 1] = ("train('optimizer %d', %s)"):format(number, case[3])
      local model = nn.load(nn.Linear(4, 3, { dtype = "float64" }), nn.state(start))
      local optimizer = optim[case[1]](model, case[2])
      for _ = 1, 5 do
        local grads = gpu.grad(function() return (model(x) ^ 2):sum() end)(model)
        optim.clipNorm(grads, 2)
        optimizer:step(grads)
      end
      put(ours.float64, ("optimizer %d/"):format(number), model)
    end

    local theirs = pytorch.run(table.concat(lines, "\n"), given, finally)
    for name in pairs(theirs) do
      assert.is_truthy(ours.float64[name], name)
    end
    for dtype, tolerance in pairs { float64 = 1e-11, float32 = 3e-5 } do
      for name, tensor in pairs(ours[dtype]) do
        local case = cases.list[tonumber(name:match "^%d+")]
        support.same(
          theirs[name],
          tensor,
          tolerance,
          ("%s %s of %s"):format(dtype, name, case and (case.our_layer or case.ours) or "")
        )
      end
    end
  end)
end)
