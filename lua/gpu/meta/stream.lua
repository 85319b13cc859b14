---@meta
-- Type annotations for streams, events and timing.

--- A queue of work on one device.
---@class gpu.Stream
--- Calls `fn` with this stream current and its device selected.
---@field run fun(stream: gpu.Stream, fn: function, ...: any): ...: any
---@field done fun(stream: gpu.Stream): boolean whether all its work has ended; never waits
--- Makes the stream's later work follow `other`.
---@field wait fun(stream: gpu.Stream, other: gpu.Stream|gpu.Event): gpu.Stream
---@field synchronize fun(stream: gpu.Stream) waits for its work
---@field device fun(stream: gpu.Stream): gpu.Device where it runs
---@field pointer fun(stream: gpu.Stream): lightuserdata its cudaStream_t

--- A point in a stream's work.
---@class gpu.Event
---@field done fun(event: gpu.Event): boolean whether the work before it has ended; never waits
---@field synchronize fun(event: gpu.Event) waits for that work
--- Waits for both, and gives the seconds between them.
---@field elapsed fun(event: gpu.Event, later: gpu.Event): number
---@field device fun(event: gpu.Event): gpu.Device where its stream runs

---@class gpu
---@field stream fun(which?: gpu.Which): gpu.Stream a new stream there, or on the selected device
---@field event fun(): gpu.Event marks the current stream
---@field synchronize fun(which?: gpu.Which) waits for that device, or for the selected one
--- The seconds that `fn`'s work took, then `fn`'s results.
---@field time fun(fn: function, ...: any): number, ...: any
