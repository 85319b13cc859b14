local support = require "spec.support"
local torch7 = require "spec.torch.support"

local torch = package.loaded.torch

torch7.each_device("Torch7's decompositions", function()
  local square, positive, tall, b, factor
  before_each(function()
    torch.manualSeed(21)
    square, tall, b = torch.randn(5, 5) + torch.eye(5) * 4, torch.randn(5, 3), torch.randn(5, 2)
    positive = square * square:t()
    factor = torch.potrf(positive)
  end)

  local function on_device(...)
    return support.unpack(torch7.cast({ ... }, "torch.CudaDoubleTensor"))
  end

  it("give what they give on the CPU, also into tensors that are passed", function()
    local lopsided = positive + torch.triu(square, 1) / 10
    for _, call in ipairs {
      { "inverse", square },
      { "gesv", b, square },
      { "gesv", b:select(2, 1), square },
      { "trtrs", b, square },
      { "trtrs", b, square, "L", "T" },
      { "trtrs", b, square, "U", "N", "U" },
      { "trtrs", b, square, "T" },
      { "potrf", lopsided },
      { "potrf", lopsided, "L" },
      { "potrs", b, factor },
      { "potrs", b, factor:t(), "L" },
      { "potri", factor },
      { "potri", factor:t(), "L" },
      { "qr", tall },
      { "qr", tall:t() },
      { "gels", b, tall, compared = 1 },
      { "gels", b:narrow(1, 1, 3), tall:t(), compared = 1 },
      { "symeig", lopsided, compared = 1 },
      { "symeig", lopsided, "V", "L", unsigned = true },
      { "svd", tall, unsigned = true },
      { "svd", tall:t(), unsigned = true },
      { "svd", tall, "A", unsigned = true },
    } do
      local name = call[1]
      local expected, given = { torch[name](support.unpack(call, 2)) }, {}
      local found = { torch[name](on_device(support.unpack(call, 2))) }
      assert.equal(#expected, #found, name)
      for i = 1, #found do
        given[i] = torch.CudaDoubleTensor()
      end
      for _, argument in ipairs { on_device(support.unpack(call, 2)) } do
        given[#given + 1] = argument
      end
      local filled = { torch[name](support.unpack(given)) }
      for i = 1, call.compared or #found do
        assert.is_true(rawequal(given[i], filled[i]), name)
        assert.equal("torch.CudaDoubleTensor", found[i]:type())
        torch7.same(found[i], filled[i], 0, name)
        if call.unsigned then
          expected[i], found[i] = expected[i]:abs(), found[i]:abs()
        end
        torch7.same(expected[i], found[i], 1e-11, name)
      end
    end
  end)

  it("may write over their operands", function()
    local right, a = on_device(b, square)
    torch.gesv(right, a, right, a)
    torch7.same({ torch.gesv(b, square) }, { right, a }, 1e-12)
  end)

  it("raise their errors at once", function()
    support.fails(
      function() torch.potrf(-positive:cuda()) end,
      "potrf: the matrix is not positive definite"
    )
    support.fails(
      function() torch.inverse(torch.ones(3, 3):cuda()) end,
      "inverse: the matrix is singular"
    )
    support.fails(function() torch.inverse(tall:cuda()) end, "A should be square")
    support.fails(function() torch.potrf(positive:cuda(), "X") end, "invalid arguments")
  end)
end)
