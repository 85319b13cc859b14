---@meta
-- Type annotations for users' own kernels.

---@class gpu.KernelOptions
---@field flags? string[] for NVRTC, one to an entry, such as "--use_fast_math" or "-DTILE=32"
---@field device? gpu.Which where to compile it first; by default the selected GPU

---@class gpu.LaunchOptions
---@field grid integer|integer[] blocks, along up to three axes
---@field block integer|integer[] threads in each block
---@field shared? integer|string bytes of `extern __shared__` memory for each block

---@class gpu.KernelAttributes
---@field parameters string[] their types
---@field registers integer for each thread
---@field maxThreads integer in a block
---@field staticShared integer the bytes of shared memory that it declares
---@field maxShared integer the most that a launch may add

--- A compiled kernel. Calling it queues a launch on the GPU that holds its tensors.
---@class gpu.Kernel
--- What it takes and uses on that GPU.
---@field attributes fun(kernel: gpu.Kernel, which?: gpu.Which): gpu.KernelAttributes
---@overload fun(options: gpu.LaunchOptions, ...: gpu.Tensor|gpu.Buffer|number|boolean|string)

---@class gpu
--- Compiles CUDA source, and gives its kernel of that name.
---@field kernel fun(source: string, name: string, options?: gpu.KernelOptions): gpu.Kernel
