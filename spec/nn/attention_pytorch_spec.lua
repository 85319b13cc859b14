local gpu = require "gpu"
local nn = require "gpu.nn"
local pytorch = require "spec.support.pytorch"
local support = require "spec.support"

local SOURCE = [[
def rotary(x, offset):
    size = x.shape[-1]
    positions = torch.arange(offset, offset + x.shape[2]).double()
    angles = positions.outer(500.0 ** (-torch.arange(0, size, 2).double() / size))
    turned = torch.complex(*x.chunk(2, -1)) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat([turned.real, turned.imag], -1)

q, k, v, bias = (given[name].double().requires_grad_() for name in ("q", "k", "v", "bias"))
attend = lambda q, k, **options: F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)
causal = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril(k.shape[2] - q.shape[2])
for case, out in {
    "plain": attend(q, k),
    "causal": attend(q, k, attn_mask=causal, scale=0.1),
    "masked": attend(q, k, attn_mask=given["mask"].bool() & causal),
    "biased": attend(q, k, attn_mask=bias),
    "rotary": attend(rotary(q, 34), rotary(k, 0)),
}.items():
    found[case + " out"] = out
    gradients = torch.autograd.grad(out, (q, k, v, bias), given["g"], materialize_grads=True)
    found.update({case + " " + name: g for name, g in zip(("q", "k", "v", "bias"), gradients)})
]]

local CASES = {
  plain = function(x) return nn.attention(x.q, x.k, x.v) end,
  causal = function(x) return nn.attention(x.q, x.k, x.v, { causal = true, scale = 0.1 }) end,
  masked = function(x, mask) return nn.attention(x.q, x.k, x.v, { causal = true, mask = mask }) end,
  biased = function(x) return nn.attention(x.q, x.k, x.v, { mask = x.bias }) end,
  rotary = function(x)
    local q = nn.rotary(x.q, { offset = 34, base = 500 })
    return nn.attention(q, nn.rotary(x.k, { base = 500 }), x.v)
  end,
}

support.each_device("attention", function()
  pytorch.it("has the values and gradients of PyTorch's", function()
    gpu.manualSeed(1)
    local inputs = {
      q = gpu.randn(2, 6, 67, 24),
      k = gpu.randn(2, 2, 101, 24),
      v = gpu.randn(2, 2, 101, 40),
      bias = gpu.randn(6, 1, 101),
    }
    local given = { mask = gpu.rand(2, 1, 67, 101):lt(0.5), g = gpu.randn(2, 6, 67, 40) }
    given.mask:select(3, 5):zero()
    for name, tensor in pairs(inputs) do
      given[name] = tensor
    end
    local found = pytorch.run(SOURCE, given, finally)
    for case, attend in pairs(CASES) do
      local results, _, out = gpu.grad(function(x)
        local y = attend(x, given.mask)
        return y:dot(given.g), y
      end)(inputs)
      results.out = out
      for name, result in pairs(results) do
        support.same(found[case .. " " .. name], result, 1e-5, case .. " " .. name)
      end
    end
  end)
end)
