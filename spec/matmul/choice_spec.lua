-- Which kernel a product takes, on GPUs that need not be here.
local support = require "spec.support"

local DTYPES = { float32 = 0, float64 = 1, float16 = 2, bfloat16 = 3 }
-- Capability, multiprocessors, whether sm_90a code runs, and whether float64 is fast.
local GPUS = {
  H100 = "90 132 1 1",
  ["H100 slice"] = "90 16 1 1",
  ["H100 without sm_90a code"] = "90 132 0 1",
  H20 = "90 78 1 0",
  A100 = "80 108 0 1",
  B200 = "100 148 0 1",
  L4 = "89 58 0 0",
  T4 = "75 40 0 0",
}

local function choose_all(products)
  local command = { support.quote(os.getenv "GPU_BUILD" .. "/matmul-choice") }
  for i, p in ipairs(products) do
    command[i + 1] = ("'%d %d %d %d %d %d %d %s %d'"):format(
      DTYPES[p.dtype or "float32"],
      p.tf32 and 1 or 0,
      p.batch or 1,
      p[1],
      p[2],
      p[3],
      p.offset or 0,
      GPUS[p.gpu or "H100"],
      p.no_scratch and 0 or 1
    )
  end
  local choices = {}
  local output = support.shell(table.concat(command, " "))
  for kernel, batch, m, n, length, flag, cluster in output:gmatch("(%w+)" .. (" (%d+)"):rep(6)) do
    choices[#choices + 1] = {
      kernel = kernel,
      batch = tonumber(batch),
      m = tonumber(m),
      n = tonumber(n),
      split_length = tonumber(length),
      avoids_workspace = flag == "1",
      clustered = cluster == "1",
    }
  end
  assert.equal(#products, #choices, output)
  return choices
end

local function choose(product) return choose_all({ product })[1] end

local function takes(kernel, products)
  for i, choice in ipairs(choose_all(products)) do
    assert.equal(kernel, choice.kernel, table.concat(products[i], "×"))
  end
end

describe("The choice of product kernel", function()
  it(
    "packs large float32 products, whatever their sizes' factors",
    function()
      takes("split", {
        { 1500, 1500, 1500 },
        { 4096, 4096, 4096 },
        { 5003, 2999, 531 },
        { 784, 784, 60000 },
        { 1024, 1024, 1024, batch = 32 },
        { 4096, 4096, 4096, offset = 4 },
      })
    end
  )

  it(
    "splits float32 in the kernel where packing would not pay",
    function()
      takes("wide", {
        { 512, 512, 512 },
        { 800, 800, 800 },
        { 100, 4096, 4096 },
        { 4096, 256, 1024 },
        { 200, 300, 30000 },
        { 256, 256, 64, batch = 100 },
        { 4096, 4096, 4096, no_scratch = true },
      })
    end
  )

  it(
    "keeps the columns in shared memory where k is short and rows are many",
    function() takes("shallow", { { 8192, 8192, 32 }, { 17496, 3760, 40 }, { 9001, 702, 41 } }) end
  )

  it(
    "gives full precision in place of tf32 where that is quicker",
    function() takes("wide", { { 531, 856, 527, tf32 = true } }) end
  )

  it(
    "leaves to cuBLAS what it does well",
    function()
      takes("cublas", {
        { 1, 8192, 8192 },
        { 8192, 1, 8192 },
        { 8, 8, 8, batch = 60000 },
        { 4096, 4096, 4096, tf32 = true },
        { 4097, 4097, 4097, dtype = "float64" },
        { 4096, 4096, 4096, dtype = "float16" },
        { 2000, 2000, 3000, dtype = "float16" },
        { 101, 4097, 4097, dtype = "bfloat16" },
      })
    end
  )

  it("takes small and thin float32 products itself", function()
    takes(
      "lean",
      { { 32, 32, 32 }, { 32, 32, 32, tf32 = true }, { 768, 384, 128 }, { 128, 128, 768 } }
    )
    takes(
      "sliced",
      { { 1, 1, 1 }, { 128, 128, 127 }, { 32, 32, 32, offset = 4 }, { 16, 4096, 4096 } }
    )
    takes("tiled", { { 400, 501, 60 } })
    takes("thin", { { 4, 1801, 2000 }, { 1200, 3, 4000 }, { 4, 4096, 4097, gpu = "A100" } })
  end)

  it("takes a few aligned rows itself, until cuBLAS keeps memory as busy", function()
    takes("gemv", {
      { 1, 768, 768, dtype = "bfloat16" },
      { 8, 3072, 768, dtype = "float16" },
      { 4, 1800, 2000 },
      { 4, 1800, 2000, gpu = "A100" },
    })
    takes("cublas", {
      { 1, 32000, 4096, dtype = "bfloat16" },
      { 1, 768, 768, dtype = "bfloat16", gpu = "H100 without sm_90a code" },
    })
  end)

  it("aligns large 16-bit operands that are out of line in any way", function()
    takes("aligned", {
      { 4096, 4096, 4099, dtype = "float16" },
      { 4096, 50257, 768, dtype = "bfloat16" },
      { 4096, 4096, 4096, dtype = "float16", offset = 8 },
      { 809, 1401, 777, dtype = "float16" },
    })
    takes("realigned", { { 8192, 768, 50257, dtype = "bfloat16" } })
    takes("aligned", { { 100000, 768, 1001, dtype = "bfloat16" } })
  end)

  it("reads aligned 16-bit operands in place while calling cuBLAS would take longer", function()
    takes("direct", {
      { 16, 16, 8, dtype = "float16" },
      { 700, 704, 1096, dtype = "bfloat16" },
      { 1000, 1024, 1088, dtype = "bfloat16" },
      { 4096, 1024, 64, dtype = "bfloat16" },
      { 200, 224, 160, batch = 22, dtype = "bfloat16" },
    })
    takes("cublas", {
      { 700, 704, 3000, dtype = "bfloat16" },
      { 1200, 1024, 1024, dtype = "bfloat16" },
      { 16, 16384, 1088, dtype = "bfloat16" },
      { 640, 640, 266, dtype = "float16" },
      { 640, 640, 264, dtype = "float16", gpu = "H100 without sm_90a code" },
    })
  end)

  it("takes the smallest products of any dtype itself, where float64 is fast", function()
    takes("general", { { 64, 64, 63, dtype = "float16" }, { 100, 200, 100, dtype = "float64" } })
    takes(
      "cublas",
      { { 64, 64, 63, dtype = "float64", gpu = "L4" }, { 400, 400, 100, dtype = "float64" } }
    )
  end)

  it("takes batches of 16-bit matrices that are one tile each", function()
    takes("direct", { { 40, 56, 24, batch = 4000, dtype = "float16" } })
    takes("cublas", {
      { 40, 56, 24, batch = 70000, dtype = "float16" },
      { 72, 56, 24, batch = 4000, dtype = "float16" },
      { 1, 56, 24, batch = 4000, dtype = "float16" },
    })
  end)

  it("reads float32 operands in place as tf32 only when asked to", function()
    takes("tf32", { { 900, 1024, 992, tf32 = true }, { 100, 96, 64, batch = 30, tf32 = true } })
    takes("wide", { { 900, 1024, 992 } })
    takes("cublas", { { 900, 1024, 992, tf32 = true, offset = 16 } })
  end)

  it("uses Hopper's kernels only with their code and their scratch", function()
    for _, lack in ipairs {
      { gpu = "H100 without sm_90a code" },
      { gpu = "A100" },
      { gpu = "B200" },
      { no_scratch = true },
    } do
      takes("cublas", {
        { 4097, 4097, 4097, dtype = "float16", gpu = lack.gpu, no_scratch = lack.no_scratch },
        lack.gpu and { 4096, 4096, 4096, gpu = lack.gpu },
      })
    end
  end)

  it("takes only products bound by their launch on other GPUs", function()
    takes("lean", { { 64, 64, 64, gpu = "A100" }, { 64, 64, 64, gpu = "B200" } })
    takes("cublas", {
      { 512, 512, 512, gpu = "A100" },
      { 16, 4096, 4096, gpu = "B200" },
      { 4096, 4096, 4096, gpu = "H20" },
      { 64, 64, 64, gpu = "L4" },
      { 64, 64, 64, gpu = "T4" },
    })
  end)

  it(
    "keeps sizes past 32 bits from cuBLAS",
    function()
      takes("general", {
        { 1, 1, 2 ^ 31, dtype = "float64" },
        { 2 ^ 31, 1, 1, gpu = "T4" },
        { 1, 1, 1, batch = 2 ^ 31 },
      })
    end
  )

  it("splits k only to fill the GPU", function()
    assert.is_true(choose { 256, 256, 65536 }.split_length <= 65536 / 16)
    assert.is_true(choose { 1, 1, 2 ^ 32 }.split_length <= 2 ^ 32 / 100)
    assert.equal(65536, choose { 512, 512, 65536, gpu = "H100 slice" }.split_length)
    assert.is_true(choose { 100, 1100, 1000 }.clustered)
    assert.equal(4096, choose { 4096, 4096, 4096 }.split_length)
  end)

  it("keeps cuBLAS from cutting a short k of aligned 16-bit operands", function()
    assert.is_true(choose { 16, 2048, 3072, dtype = "float16" }.avoids_workspace)
    assert.is_false(choose { 16, 2048, 11008, dtype = "float16" }.avoids_workspace)
    assert.is_false(choose { 16, 2048, 3071, dtype = "float16" }.avoids_workspace)
    assert.is_false(choose { 64, 4096, 3072 }.avoids_workspace)
  end)

  it("always asks for work that the kernels can do, in bounded scratch", function()
    local random, products, seen = support.random(8), {}, {}
    local gpus = { "H100", "H100", "H100", "H100 slice", "A100", "T4" }
    local function size(bits) return math.floor(2 ^ (bits * random())) end
    for i = 1, 1500 do
      products[i] = {
        size(17),
        size(17),
        size(22),
        batch = i % 4 == 0 and size(10) or 1,
        dtype = support.floats[i % 3 == 0 and random(1, 4) or 1],
        gpu = gpus[random(1, #gpus)],
        no_scratch = i % 7 == 0,
      }
    end
    for i, choice in ipairs(choose_all(products)) do
      local product, k = products[i], products[i][3]
      local what = table.concat(product, "×") .. " by " .. choice.kernel
      local splits = math.ceil(k / choice.split_length)
      local entry_bytes = ({ split = 4, aligned = 2 })[choice.kernel] or 0
      local bytes = choice.batch * (choice.m + choice.n) * k * entry_bytes
      local in_panels = choice.batch < (product.batch or 1)
        or choice.m < product[1]
        or choice.n < product[2]
      assert.is_true(bytes <= (product.no_scratch and 0 or 2 ^ 31), what)
      assert.is_true(
        choice.m <= product[1]
          and choice.n <= product[2]
          and (bytes > 0 or choice.kernel == "realigned" or not in_panels),
        what
      )
      if choice.kernel == "realigned" then
        assert.is_true(
          2 * choice.m * choice.split_length <= 2 ^ 27
            or 2 * choice.n * choice.split_length <= 2 ^ 27,
          what
        )
      elseif splits > 1 then
        assert.is_true(
          choice.split_length % 32 == 0 and bytes == 0 and choice.kernel ~= "cublas",
          what
        )
        if choice.clustered then
          assert.is_true(splits <= 8 and product.gpu:find "H100" ~= nil, what)
        else
          assert.is_true(
            4 * splits * choice.batch * choice.m * choice.n <= (product.no_scratch and 0 or 2 ^ 26),
            what
          )
        end
      else
        assert.equal(k, choice.split_length, what)
      end
      assert.is_true(splits == 1 or choice.clustered or not ("gemv lean"):find(choice.kernel), what)
      assert.is_true(choice.kernel ~= "thin" or choice.split_length <= 1536, what)
      seen[choice.kernel] = true
      seen[in_panels and "panels" or splits > 1 and "splits" or choice.kernel] = true
    end
    for case in
      ("panels splits split wide thin aligned sliced gemv lean shallow cublas"):gmatch "%a+"
    do
      assert.is_true(seen[case], case)
    end
  end)
end)
