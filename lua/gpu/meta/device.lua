---@meta
-- Type annotations for devices and their selection.

---@class gpu
local gpu = {}

---A GPU's number from 1, a device, a UUID or the start of one, a PCI address, or a word.
---@alias gpu.Which integer|string|gpu.Device|"auto"|"rank"|"cpu"

---@class gpu.Problem
---@field id string such as "no-driver"
---@field cause string
---@field remedy string

---@class gpu.Process
---@field pid integer
---@field name string? in printable ASCII
---@field memory integer? bytes

---@class gpu.Claim
---@field pid integer
---@field name string?
---@field exclusive boolean

---Ranks count from 1.
---@class gpu.Launcher
---@field name string? nil outside a launcher
---@field rank integer
---@field size integer?
---@field localRank integer
---@field localSize integer?

---What is not known is nil.
---@class gpu.DeviceFields
---@field kind "cuda"|"cpu"
---@field name string
---@field index integer? its number for `gpu.use`; nil for the CPU
---@field smiIndex integer? nvidia-smi's number for it, from 0
---@field uuid string?
---@field pci string? as nvidia-smi writes it
---@field capability string? such as "9.0"
---@field multiprocessors integer?
---@field cores integer? single-precision cores
---@field clockMHz integer? the highest clock
---@field peakGflops number? in float32: 2 × cores × clock
---@field peakBandwidth number? of its memory, in GB/s
---@field totalMemory integer? bytes
---@field mig boolean? whether it is a MIG instance
---@field virtualization "none"|"passthrough"|"vgpu"|"host"|nil
---@field computeMode "default"|"exclusive"|"prohibited"|nil
---@field mps boolean? whether an MPS server stands between programs and it
---@field freeMemory integer? bytes
---@field usedMemory integer? bytes, by all processes
---@field utilization integer? per cent
---@field temperature integer? °C
---@field power number? watts
---@field processes gpu.Process[]?
---@field claims gpu.Claim[]?
---@field problem gpu.Problem? why this process cannot use it

---A GPU, or the CPU. A field that is not known is nil.
---@class gpu.Device: gpu.DeviceFields
local Device = {}

---Every field that is known, as a plain table.
---@return gpu.DeviceFields
function Device:totable() end

---@class gpu.UseOptions
---@field fallback "cpu"? with no usable GPU, take the CPU and say why on standard error
---@field memory number|string? only a GPU with this much free
---@field name string? only a GPU whose name contains this
---@field exclusive boolean? only a GPU that no other process uses or has claimed
---@field wait number? seconds to wait for such a GPU
---@field limit number|string? a cap on this process's tensors and buffers there

---How many GPUs this process may use.
---@return integer count
---@return string? reason why there is none
function gpu.count() end

---The GPUs, in an array that prints as a table.
---@return gpu.Device[]
function gpu.devices() end

---One device, without selecting, starting or claiming it.
---@param which gpu.Which
---@return gpu.Device
function gpu.device(which) end

---Selects a device for this Lua state. A failed call changes nothing.
---@param which gpu.Which
---@param options gpu.UseOptions?
---@return gpu.Device
function gpu.use(which, options) end

---The selected device.
---@return gpu.Device?
function gpu.current() end

---Runs `fn` with a device selected, and then restores the selection, on error too.
---@param which gpu.Which
---@param fn function
---@param ... any its arguments
---@return any ... its results
function gpu.with(which, fn, ...) end

---A report of the driver, the libraries, visibility and the build, with remedies.
---@return gpu.Report
function gpu.doctor() end
