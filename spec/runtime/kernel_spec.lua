-- Specs tagged #checks need no kernel to run, so the simulated machine repeats them.
local gpu = require "gpu"
local support = require "spec.support"
local fails, same = support.fails, support.same

local SAXPY = [[
extern "C" __global__ void saxpy(int n, float a, const float *x, float *y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}]]
local HALVES = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n"
local ONE = { grid = 1, block = 1 }

local function taking(parameters, preamble)
  return gpu.kernel((preamble or "") .. "__global__ void f(" .. parameters .. ") {}", "f")
end

describe("gpu.kernel on the CPU", function()
  before_each(function() gpu.use "cpu" end)

  it("says that it needs a GPU", function()
    fails(function() gpu.kernel(SAXPY, "saxpy") end, "gpu.kernel: ", "need a GPU", "the CPU")
  end)

  it("refuses bad arguments", function()
    fails(function() gpu.kernel() end, "the source must be a string, not nil")
    fails(function() gpu.kernel(SAXPY) end, "the kernel's name must be a string")
    fails(function() gpu.kernel("a\0b", "f") end, "free of zero bytes")
    fails(function() gpu.kernel((" "):rep(17 * 2 ^ 20), "f") end, "the limit is 16.0 MiB")
    fails(function() gpu.kernel(SAXPY, "f", { flag = {} }) end, 'no option "flag"')
    fails(function() gpu.kernel(SAXPY, "f", { flags = "-G" }) end, "'flags' must be a table")
    fails(function() gpu.kernel(SAXPY, "f", { flags = { 1 } }) end, "must be a string, not 1")
    for _, name in ipairs { "", " ", "f(int)", "f\n#error", SAXPY, ("f"):rep(2000) } do
      fails(function() gpu.kernel(SAXPY, name) end, "the name must be that of a __global__")
    end
  end)
end)

support.each_gpu("compiling a kernel #checks", function()
  it("reads the parameters' real types", function()
    local kernel = taking(
      "const Real *__restrict__ a, const Index b, bool c, volatile unsigned *d, const void *e,"
        .. "float4 *f, Pair g, Opaque *h, Mode i, const float (*j)[3], __half k, Text l, char2 m",
      HALVES
        .. "#define T 1\n#define Real double\n typedef long Index; struct Opaque;"
        .. "struct Pair { int a, b; }; enum class Mode : short {}; using Text = const char **;"
    )
    assert.same({
      "const double *",
      "long long",
      "bool",
      "unsigned int *",
      "const void *",
      "float[4] *",
      "struct",
      "struct *",
      "short",
      "const float[3] *",
      "__half",
      "struct *",
      "char[2]",
    }, kernel:attributes().parameters)
    assert.same({}, taking(""):attributes().parameters)
    assert.equal("kernel f", tostring(kernel))
  end)

  it("finds templates and kernels in namespaces", function()
    local source = "namespace n { template <class T, int N> __global__ void f(T *a, T b) {} }"
    assert.same(
      { "double *", "double" },
      gpu.kernel(source, "n::f<double, 2>"):attributes().parameters
    )
    fails(function() gpu.kernel(source, "n::f") end, 'function "n::f"', "Give a template its")
  end)

  it("says when the name is not one kernel's", function()
    local source = "__device__ void d() {} __device__ int v;"
      .. "__global__ void twice(int) {} __global__ void twice(float) {}"
    for _, name in ipairs { "missing", "d", "v", "twice" } do
      fails(
        function() gpu.kernel(source, name) end,
        ('no single __global__ function "%s"'):format(name)
      )
    end
  end)

  it("gives each error with its line", function()
    local source = "__global__ void f(int *a) {\n  int unused;\n  *a = b;\n  c();\n}"
    local message = fails(
      function() gpu.kernel(source, "f") end,
      'source(3): error: identifier "b" is undefined',
      "*a = b;",
      "source(4): error"
    )
    assert.is_nil(message:find "warning")
    fails(function() gpu.kernel("__global__ void f() {\n", "f") end, 'expected a "}"', "source(1)")
    fails(function() gpu.kernel('#include "absent.h"', "f") end, "source(1)", "absent.h")
    fails(function() gpu.kernel(("int a = b;\n"):rep(90), "f") end, "source(1): ", "\n(and more)")
    fails(function() taking "int &a" end, "reference")
    fails(function() taking(("int, "):rep(128) .. "int") end, "128 parameters at most")
  end)

  it("takes a source as editors save it", function()
    local source = "\239\187\191#define A \\\r\n  float\r\n__global__ void f(A) {} // é"
    assert.same({ "float" }, gpu.kernel(source, " f "):attributes().parameters)
  end)

  it("has the headers that kernels include out of habit", function()
    local kernel = gpu.kernel(
      [[
      #include <assert.h>
      #include <math.h>
      #include <stdint.h>
      #include <stdio.h>
      #include <cuda/std/cstdint>
      __global__ void f(int64_t *a, uint8_t b, uintptr_t c) {
        assert(b);
        printf("%f %f %f", INFINITY, NAN, M_PI);
      }]],
      "f"
    )
    assert.same(
      { "long long *", "unsigned char", "unsigned long long" },
      kernel:attributes().parameters
    )
  end)

  it("sees a change in a header", function()
    local header = os.tmpname()
    finally(function() os.remove(header) end)
    for _, type in ipairs { "float", "int" } do
      local file = assert(io.open(header, "w"))
      file:write("typedef ", type, " Value;")
      file:close()
      assert.same(
        { type },
        taking("Value", ('#include "%s"\n'):format(header)):attributes().parameters
      )
    end
  end)

  it("compiles for the GPU's own design, with the flags", function()
    local major, minor = tostring(gpu.current().capability):match "(%d+)%.?(%d?)"
    local flags = { "-DEXPECTED=" .. major .. (minor == "" and "0" or minor) .. "0", "-DTYPE=int" }
    local source = '__global__ void f(TYPE) { static_assert(__CUDA_ARCH__ == EXPECTED, ""); }'
    assert.same({ "int" }, gpu.kernel(source, "f", { flags = flags }):attributes().parameters)
    fails(function() gpu.kernel(SAXPY, "saxpy", { flags = { "--fast" } }) end, "--fast")
  end)
end)

support.each_gpu("launching a kernel #checks", function()
  local saxpy, x, y
  before_each(function()
    saxpy, x, y = saxpy or gpu.kernel(SAXPY, "saxpy"), gpu.ones(4), gpu.ones(4)
  end)
  after_each(function()
    x, y = nil, nil
  end)

  it("counts the arguments", function()
    local signature = "saxpy(int, float, const float *, float *) takes 4 arguments"
    fails(function() saxpy(ONE, 4, 2, x) end, "kernel(): ", signature, "not 3")
    fails(function() saxpy(ONE, 4, 2, x, y, y) end, signature, "not 5")
    fails(function() saxpy(ONE, 4, 2, nil, y) end, "parameter 3 must be a tensor", "not nil")
    fails(function() saxpy(ONE, 4, 2, { 1 }, y) end, "parameter 3", "not a table")
    fails(function() saxpy(x, 4, 2, x, y) end, "must be launch options", "not a tensor")
  end)

  it("matches each pointer with one dtype", function()
    local types = {
      float32 = "float",
      float64 = "double2",
      float16 = "__half",
      bfloat16 = "__nv_bfloat162",
      int64 = "unsigned long long",
      int32 = "int",
      uint8 = "bool",
    }
    for dtype, name in pairs(types) do
      local kernel = taking(name .. " *", name:find "^__" and HALVES)
      kernel(ONE, gpu.buffer(16))
      for _, given in ipairs(support.dtypes) do
        local function launch() kernel(ONE, gpu.zeros(4, { dtype = given })) end
        if given == dtype then
          launch()
        else
          fails(launch, "parameter 1 of f", "the tensor is " .. given, (':to("%s")'):format(dtype))
        end
      end
    end
    taking "void *"(ONE, x)
    fails(function() taking "short *"(ONE, x) end, "takes a buffer", "not a 4 float32 tensor")
    fails(function() saxpy(ONE, 4, 2, 0, y) end, "is const float *: it takes a tensor", "not 0")
    fails(function() saxpy(ONE, 4, 2, true, y) end, "false for a null pointer, not true")
  end)

  it("refuses memory that the kernel would misread", function()
    fails(function() saxpy(ONE, 4, 2, gpu.ones(2, 2):t(), y) end, "not contiguous", ":contiguous()")
    fails(function() saxpy(ONE, 4, 2, gpu.ones(1):expand(4), y) end, "not contiguous")
    fails(function() saxpy(ONE, 4, 2, x:cpu(), y) end, "parameter 3", "on the CPU", "runs on GPU")
    fails(function() saxpy(ONE, 4, 2, x:cpu(), y:cpu()) end, "need a GPU")
    fails(function() taking "float4 *"(ONE, gpu.ones(5):narrow(1, 2, 4)) end, "multiple of 16")
    local buffer = gpu.buffer(16)
    x:free()
    buffer:free()
    fails(function() saxpy(ONE, 4, 2, x, y) end, "tensor has been freed")
    fails(function() saxpy(ONE, 4, 2, buffer, y) end, "buffer has been freed")
  end)

  it("refuses numbers that do not fit", function()
    local cases = {
      int = { 2 ^ 31, -2 ^ 31 - 1, 1.5, 0 / 0, 1 / 0, true, "1" },
      ["unsigned char"] = { 256, -1 },
      ["long long"] = { 2 ^ 63, -2 ^ 64 },
      size_t = { 2 ^ 64, -1 },
      float = { 1e39, false },
      __half = { 65520 },
      bool = { 1 },
      int2 = { 1, "1234" },
    }
    for name, values in pairs(cases) do
      local kernel = taking(name, name == "__half" and HALVES)
      for _, value in ipairs(values) do
        fails(function() kernel(ONE, value) end, "parameter 1 of f is ")
      end
    end
    fails(function() saxpy(ONE, 2 ^ 31, 2, x, y) end, "-2147483648 to 2147483647, not 2147483648")
    fails(function() saxpy(ONE, x, 2, x, y) end, "not a 4 float32 tensor")
  end)

  it("refuses bad launch options", function()
    for expected, options in pairs {
      ["'grid' must be a whole number, or a list of up to 3, not nil"] = { block = 1 },
      ["'block' must be a whole number, or a list"] = { grid = 1, block = { 1, 1, 1, 1 } },
      ["'grid' must be a whole number, not 3.5"] = { grid = 3.5, block = 1 },
      ["'grid' must be from 1 to 2147483647 along x, not 0"] = { grid = 0, block = 1 },
      ["along x, not 4294967297"] = { grid = 2 ^ 32 + 1, block = 1 },
      ["from 1 to 65535 along y, not 65536"] = { grid = { 1, 65536 }, block = 1 },
      ["'block' must be from 1 to 64 along z, not 65"] = { grid = 1, block = { 1, 1, 65 } },
      ["a block of 2048 threads is too large"] = { grid = 1, block = { 64, 32 } },
      ["'shared' is 1048576 bytes"] = { grid = 1, block = 1, shared = "1MiB" },
      ["'shared' must be a whole number of bytes"] = { grid = 1, block = 1, shared = -1 },
      ['no option "threads"'] = { grid = 1, threads = 1 },
    } do
      fails(function() saxpy(options, 4, 2, x, y) end, expected)
    end
    saxpy({ grid = 1, block = 1, shared = saxpy:attributes().maxShared }, 4, 2, x, y)
  end)
end)

support.each_gpu("a kernel", function(device)
  it("computes on tensors, views and buffers, whichever device is selected", function()
    local saxpy, x, y = gpu.kernel(SAXPY, "saxpy"), gpu.range(1, 1000), gpu.ones(2, 1000)
    gpu.use "cpu"
    saxpy({ grid = 4, block = 256 }, 1000, 2, x, y[2])
    same(gpu.ones(1000), y[1])
    same(x * 2 + 1, y[2])
    local buffer = gpu.buffer(8, { device = device })
    saxpy({ grid = 1, block = 32 }, 2, -1, x, buffer)
    same({ -1, -2 }, buffer:view "float32")
  end)

  it("receives every kind of value", function()
    local out = gpu.zeros(13, { dtype = "float64" })
    local kernel = gpu.kernel(HALVES .. [[
      struct Pair { unsigned char a, b; };
      __global__ void f(double *out, signed char a, unsigned short b, int c, long long d, size_t e,
                        float f, double g, __half h, __nv_bfloat16 i, bool j, Pair k,
                        int *l, int *m) {
        double all[] = {double(a), double(b), double(c), double(d), double(e), f, g, float(h),
                        float(i), double(j), double(k.b), double(!l), double(!m)};
        for (double value : all) *out++ = value;
      }]], "f")
    local numbers = { -128, 65535, -2 ^ 31, -2 ^ 63, 2 ^ 64 - 2 ^ 11, 1 / 0, 0.1, -1.5, 2 ^ 100 }
    local arguments = { support.unpack(numbers) }
    for i, value in ipairs { true, "\1\7", false, gpu.zeros(0, { dtype = "int32" }) } do
      arguments[9 + i], numbers[9 + i] = value, i == 2 and 7 or 1
    end
    kernel(ONE, out, support.unpack(arguments))
    same(numbers, out)
  end)

  it("runs on grids and blocks of three dimensions", function()
    local out = gpu.zeros(6, { dtype = "int32" })
    gpu.kernel(
      [[__global__ void f(unsigned *out) {
      for (unsigned size : {gridDim.x, gridDim.y, gridDim.z, blockDim.x, blockDim.y, blockDim.z})
        *out++ = size;
    }]],
      "f"
    )({ grid = { 2, 3, 4 }, block = { 5, 6, 7 } }, out)
    same({ 2, 3, 4, 5, 6, 7 }, out)
  end)

  it("can use all of the GPU's shared memory", function()
    local reverse = gpu.kernel(
      [[__global__ void reverse(float *x, int n) {
      extern __shared__ float copy[];
      __shared__ volatile float declared[64];
      declared[threadIdx.x % 64] = 0;
      for (int i = threadIdx.x; i < n; i += blockDim.x) copy[i] = x[i];
      __syncthreads();
      for (int i = threadIdx.x; i < n; i += blockDim.x) x[i] = copy[n - 1 - i] + declared[i % 64];
    }]],
      "reverse"
    )
    local most = reverse:attributes().maxShared
    assert.is_true(most > 48 * 1024)
    assert.equal(256, reverse:attributes().staticShared)
    local x = gpu.range(1, most / 4)
    reverse({ grid = 1, block = 256, shared = most }, x, most / 4)
    same(gpu.range(most / 4, 1, -1), x)
    fails(function() reverse({ grid = 1, block = 1, shared = most + 1 }, x, 0) end, "the 256 that")
  end)

  it("keeps to its launch bounds", function()
    local kernel = gpu.kernel("__global__ void __launch_bounds__(64) f() {}", "f")
    kernel { grid = 1, block = 64 }
    fails(function() kernel { grid = 1, block = 65 } end, "64 at most", "__launch_bounds__")
  end)

  it("is ordered against other streams by what it reads and writes", function()
    local late_copy = gpu.kernel(
      [[__global__ void f(float *to, const float *from) {
      for (long long start = clock64(); clock64() - start < 20000000;) {}
      *to = *(const volatile float *)from;
    }]],
      "f"
    )
    local to, from, stream = gpu.zeros(1), gpu.ones(1), gpu.stream()
    stream:run(late_copy, ONE, to, from)
    from:fill(5)
    same({ 6 }, to + from)
  end)

  it("is replayed by a graph that outlives it", function()
    local x, y = gpu.ones(4), gpu.zeros(4)
    local graph = gpu.capture(function()
      local saxpy = gpu.kernel(SAXPY, "saxpy")
      saxpy({ grid = 1, block = 4 }, 4, 3, x * 2, y)
    end)
    collectgarbage()
    same({ 0, 0, 0, 0 }, y)
    graph()
    graph()
    same({ 12, 12, 12, 12 }, y)
  end)

  it("has printed by the end of the next wait", function()
    local output = support.run_lua(
      [[
      local say = gpu.kernel('__global__ void f(int n) { printf("%d,", n); }', "f")
      say({ grid = 1, block = 1 }, 1)
      gpu.synchronize()
      io.write "waited,"
      gpu.capture(say, { grid = 1, block = 1 }, 2)()
      gpu.synchronize()
      io.write "replayed"
    ]],
      device
    )
    assert.equal("1,waited,2,replayed", output)
  end)

  it("that writes out of bounds ends the GPU's use, but not the CPU's", function()
    if support.sanitized then return pending "compute-sanitizer would report it" end
    local output, status = support.run_lua(
      [[
      local x = gpu.zeros(4)
      local wild = gpu.kernel("__global__ void f(float *x) { x[1LL << 40] = 1; }", "f")
      wild({ grid = 1, block = 1 }, x)
      print(pcall(x.totable, x))
      print(pcall(gpu.ones, 4))
      print(pcall(wild, { grid = 1, block = 1 }, x))
      print(pcall(gpu.kernel, "__global__ void g() {}", "g"))
      gpu.use "cpu"
      print((gpu.ones(2) * 3)[1] == 3)
    ]],
      device
    )
    assert.equal(0, status, output)
    assert.equal(4, select(2, output:gsub("false[^\n]*this process must restart", "")), output)
    assert.matches("\ntrue\n$", output)
  end)
end)
